package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// detachedVariable tells a daemon that Detach waits at the other end of inheritedFD.
const detachedVariable = "LOAM_DETACHED"

// Detach runs this binary with args, which must start a daemon in the foreground,
// in a session of its own. It returns once that daemon is ready or has failed.
func Detach(args []string, logPath string) error {
	binary, err := os.Executable()
	if err != nil {
		return err
	}
	var log *os.File
	if err = os.MkdirAll(filepath.Dir(logPath), 0o700); err == nil {
		log, err = openLog(logPath, 0)
	}
	if err != nil {
		return fmt.Errorf("cannot write the log %q: %w; choose another home with --home", logPath, errors.Unwrap(err))
	}
	defer log.Close()
	outcome, report, err := os.Pipe()
	if err != nil {
		return err
	}
	defer outcome.Close()

	// A pipe or a lock that our own caller left open must not live on in the
	// daemon. Kernels before 5.11 cannot do this, and are no worse off for it.
	_ = unix.CloseRange(inheritedFD, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)
	cmd := exec.Command(binary, args...)
	cmd.Env = append(childEnvironment(), detachedVariable+"=1", logVariable+"="+logPath)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.ExtraFiles = []*os.File{report}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	err = cmd.Start()
	_ = report.Close()
	if err != nil {
		return err
	}

	var failed *failure
	if err := json.NewDecoder(outcome).Decode(&failed); err != nil {
		_ = cmd.Wait() // its state is reported below
		return fmt.Errorf("the daemon ended with %s before it was ready; see %q", cmd.ProcessState, logPath)
	}
	if failed != nil {
		_ = cmd.Wait() // so that the home is free again
		return failed.err()
	}
	go func() { _ = cmd.Wait() }() // leaves no zombie should the daemon end first
	return nil
}

// starter returns the pipe to a waiting Detach, or nil.
var starter = sync.OnceValue(func() *os.File {
	if os.Getenv(detachedVariable) == "" {
		return nil
	}
	_ = os.Unsetenv(detachedVariable)
	syscall.CloseOnExec(inheritedFD)
	return os.NewFile(inheritedFD, "starter")
})

// Report hands the error that ends a daemon to the Detach that waits for it, if one does.
func Report(err error) {
	if err != nil {
		tellStarter(err)
	}
}

// tellStarter gives the outcome. Only the first counts, since it closes the pipe.
func tellStarter(outcome error) {
	if pipe := starter(); pipe != nil {
		_ = json.NewEncoder(pipe).Encode(failureOf(outcome)) // the starter may have been interrupted
		_ = pipe.Close()
	}
}
