package supervisor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

const (
	lockName     = "daemon.lock"
	pollInterval = 5 * time.Millisecond
)

// lockHome makes the home if need be and holds it until the file is closed. The
// lock is an open file description's: unlike flock it can be tested without
// being taken, so WaitFree never makes a starting daemon fail.
func lockHome(home string, shared bool) (*os.File, error) {
	file, err := openLock(home, shared)
	if err != nil {
		return nil, fmt.Errorf("cannot use %q as the home: %w; choose another with --home", home, errors.Unwrap(err))
	}
	err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	if err == nil {
		return file, nil
	}
	_ = file.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		return nil, fault.Conflict.Errorf("a daemon already serves %q; use it, or end it with \"loam daemon stop\"", home)
	}
	return nil, fmt.Errorf("cannot lock the home %q: %w; put it on a local disk", home, err)
}

func openLock(home string, shared bool) (*os.File, error) {
	if err := os.MkdirAll(home, 0o700); err != nil {
		return nil, err
	}
	if shared { // the group must be able to reach the socket
		if err := os.Chmod(home, 0o711); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(filepath.Join(home, lockName), os.O_RDWR|os.O_CREATE, 0o644)
}

// Held reports whether a daemon holds the home.
func Held(home string) (bool, error) {
	file, err := os.Open(filepath.Join(home, lockName))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer file.Close()
	holder := unix.Flock_t{Type: unix.F_RDLCK}
	err = unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &holder)
	return err == nil && holder.Type != unix.F_UNLCK, err
}

// WaitFree returns once no daemon holds the home.
func WaitFree(ctx context.Context, home string) error {
	for {
		if held, err := Held(home); !held {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("the daemon still holds %q; see its log: %w", home, ctx.Err())
		case <-time.After(pollInterval):
		}
	}
}
