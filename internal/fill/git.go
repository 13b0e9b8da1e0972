package fill

import (
	"context"
	"errors"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// Git clones a repository with the host's git and credentials, and copies the clone in. The ref may be empty.
func Git(ctx context.Context, volume *store.Volume, at, remote, ref string) (err error) {
	if strings.HasPrefix(ref, "-") {
		return fault.Usage.Errorf("git ref %q must not start with a dash", ref)
	}
	scratch, err := os.MkdirTemp("", "loam-clone-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	clone, public := filepath.Join(scratch, "clone"), withoutCredentials(remote)
	steps := [][]string{
		// Without --no-local, objects that no ref reaches would come along; without --template, the host's hooks.
		{"clone", "--quiet", "--no-local", "--template=", "--origin=origin", "--", remote, clone},
		{"-C", clone, "config", "--", "remote.origin.url", public},
	}
	if ref != "" {
		steps = append(steps, []string{"-C", clone, "checkout", "--quiet", ref, "--"})
	}
	for _, step := range steps {
		// The reflog would record the URL as it was given.
		git := exec.CommandContext(ctx, "git", append([]string{"-c", "core.logAllRefUpdates=false"}, step...)...)
		git.Env, git.WaitDelay = append(os.Environ(), "GIT_TERMINAL_PROMPT=0"), time.Second
		if output, err := git.CombinedOutput(); errors.Is(err, exec.ErrNotFound) {
			return fault.Other.Errorf("cloning needs git on the host: install it")
		} else if err != nil {
			cause, _, _ := strings.Cut(strings.TrimSpace(strings.ReplaceAll(string(output), remote, public)), "\n")
			return fault.Other.Errorf("git cannot get %q: %q: %w", strings.TrimSpace(public+" "+ref), cause, err)
		}
	}
	return Host(volume, at, clone)
}

// withoutCredentials drops a password, and an HTTP user name, which is often a token.
func withoutCredentials(remote string) string {
	parsed, err := url.Parse(remote)
	if err != nil || parsed.User == nil {
		return remote
	}
	if parsed.User = url.User(parsed.User.Username()); strings.HasPrefix(parsed.Scheme, "http") {
		parsed.User = nil
	}
	return parsed.String()
}
