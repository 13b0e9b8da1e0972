package mount

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

const (
	maxSecretBytes = 1 << 20
	maxNameBytes   = 255

	// SharedMemory holds the secrets of a daemon that may not mount memory of its own.
	SharedMemory = "/dev/shm"
)

// CheckSecret refuses a secret that cannot be a file in a secret route.
func CheckSecret(name string, size int) error {
	switch {
	case name == "" || name == "." || name == ".." || len(name) > maxNameBytes ||
		strings.ContainsFunc(name, func(r rune) bool { return r == '/' || unicode.IsControl(r) }):
		return fault.Usage.Errorf("%.80q cannot name a secret; use a plain file name", name)
	case size > maxSecretBytes:
		return fault.Usage.Errorf("the secret %q is larger than %d MiB; use a host route for it", name, maxSecretBytes>>20)
	}
	return nil
}

// prepareSecrets makes the directory in memory that all of a sandbox's secret routes show.
func (s stage) prepareSecrets() error {
	if _, err := os.Lstat(s.secrets()); err == nil {
		return nil
	}
	if !privileged() {
		return s.linkSecretsToSharedMemory()
	}
	if err := os.Mkdir(s.secrets(), 0o755); err != nil {
		return err
	}
	// Unlike tmpfs, ramfs is never swapped out.
	if err := unix.Mount(s.tag(), s.secrets(), "ramfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=755"); err != nil {
		return fmt.Errorf("mounting memory for secrets: %w", err)
	}
	return nil
}

func (s stage) linkSecretsToSharedMemory() error {
	var filesystem unix.Statfs_t
	if err := unix.Statfs(SharedMemory, &filesystem); err != nil || filesystem.Type != unix.TMPFS_MAGIC {
		return errors.New("without root, secrets are kept in " + SharedMemory + ", which is not a tmpfs here; mount one, or take the secret route away")
	}
	dir, err := os.MkdirTemp(SharedMemory, "loam-")
	if err != nil {
		return err
	}
	if err := os.Symlink(dir, s.secrets()); err != nil {
		_ = os.Remove(dir)
		return err
	}
	return nil
}

func (s stage) writeSecrets(plan Plan) error {
	for name, content := range plan.Secrets {
		if err := CheckSecret(name, len(content)); err != nil {
			return err
		}
	}
	for name, content := range plan.Secrets {
		err := s.writeSecret(name, content, plan)
		if errors.Is(err, fs.ErrNotExist) {
			return fault.Refused.Errorf("the sandbox has no secret route for %q; add one to the policy", name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeSecret replaces a secret in one step, since the sandbox may be reading it.
func (s stage) writeSecret(name string, content []byte, plan Plan) error {
	file, err := os.CreateTemp(s.secrets(), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(content)
	if err := errors.Join(err, file.Chmod(0o400), file.Close(), giveTo(file.Name(), plan)); err != nil {
		return err
	}
	return os.Rename(file.Name(), filepath.Join(s.secrets(), name))
}

// forgetSecrets removes secrets from memory even while a container keeps them bound.
func (s stage) forgetSecrets() error {
	if dir, err := os.Readlink(s.secrets()); err == nil {
		return removeTree(dir)
	}
	names, err := namesExcept(s.secrets(), nil)
	for _, name := range names {
		err = errors.Join(err, os.Remove(filepath.Join(s.secrets(), name)))
	}
	return err
}
