package artifact

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
)

const (
	// reasonKept is how much of what a validator prints its refusal quotes.
	reasonKept = 300
	// pipeGrace is how long a validator's children may keep its pipes open once it has ended.
	pipeGrace = time.Second
)

// validate gives a candidate's bytes to the policy's program. A pipe keeps them off the host's disk.
// Anything but exit 0 refuses, so a validator that is missing or hangs lets nothing through.
func validate(ctx context.Context, rules policy.Promote, c *candidate) error {
	limited, cancel := context.WithTimeout(ctx, rules.ValidatorTimeout)
	defer cancel()
	cmd := exec.CommandContext(limited, rules.Validator[0], rules.Validator[1:]...)
	var printed head
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = "/", fromStart(c.content), &printed, &printed
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "LOAM_ARTIFACT_NAME=" + c.name, "LOAM_ARTIFACT_TYPE=" + c.mediaType,
		"LOAM_ARTIFACT_SIZE=" + strconv.FormatInt(c.content.Size(), 10), "LOAM_ARTIFACT_SHA256=" + c.digest.SHA256,
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = pipeGrace
	// Pdeathsig fires when the thread that started the child ends, so keep that thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := cmd.Run()
	_, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case limited.Err() != nil:
		return fault.Refused.Errorf("the policy's validator did not finish with %s in %v; try again, or raise validator_timeout under [promote]", c.label(member{}), rules.ValidatorTimeout)
	case exited:
		return fault.Refused.Errorf("the policy's validator refused %s (%q); correct it and promote again", c.label(member{}), cmp.Or(strings.TrimSpace(string(printed)), err.Error()))
	case cmd.Process == nil:
		return fault.Refused.Errorf("the policy's validator cannot be started, so nothing is promoted (%v); correct validator under [promote]", cmp.Or(errors.Unwrap(err), err))
	}
	return err
}

// head keeps the first bytes written to it.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	*h = append(*h, p[:min(len(p), reasonKept-len(*h))]...)
	return len(p), nil
}
