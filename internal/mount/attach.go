package mount

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// Attach binds a sandbox into the running container that a process belongs to:
// all of its routes, or none.
func Attach(ctx context.Context, pid int, binds []Bind) error {
	if err := CheckAttach(pid); err != nil {
		return err
	}
	if slices.ContainsFunc(binds, func(b Bind) bool { return b.Path == "/" }) {
		return fault.Usage.Errorf("this sandbox is a root filesystem, which a running container cannot change; start the container on it")
	}
	_, err := callHelper(ctx, request{Job: jobAttach, PID: pid, Binds: binds})
	return err
}

// CheckAttach says why Attach would refuse this process, before anything is mounted for it.
func CheckAttach(pid int) error {
	if !privileged() {
		return fault.Refused.Errorf("attaching to a container needs root; run the daemon as root, or use `loam run --image`")
	}
	ours, err := os.Readlink(namespacePath(os.Getpid()))
	if err != nil {
		return err
	}
	switch theirs, err := os.Readlink(namespacePath(pid)); {
	case errors.Is(err, fs.ErrNotExist):
		return fault.NotFound.Errorf("there is no process %d; give the host's id of a process in the container", pid)
	case err != nil:
		return fmt.Errorf("cannot inspect process %d: %w; the daemon needs CAP_SYS_PTRACE for that", pid, errors.Unwrap(err))
	case theirs == ours:
		return fault.Usage.Errorf("process %d is not in a container; give the host's id of one that is, or use `loam mount`", pid)
	}
	return nil
}

func attach(pid int, binds []Bind) error {
	// Everything on the host's side is opened first, and lasts as long as this helper.
	var trees []*os.File
	for _, bind := range binds {
		tree, err := bind.Clone()
		if err != nil {
			return err
		}
		defer tree.Close()
		trees = append(trees, tree)
	}
	root, err := OpenDir(fmt.Sprintf("/proc/%d/root", pid))
	if err != nil {
		return err
	}
	defer root.Close()
	if err := enterNamespace(pid); err != nil {
		return fmt.Errorf("cannot enter the container of process %d: %w", pid, err)
	}
	for i, bind := range binds {
		if shows(root, bind.Path, trees[i]) {
			continue // An earlier attempt got this far.
		}
		if err := Graft(trees[i], root, bind.Path); err != nil {
			for _, grafted := range slices.Backward(trees[:i]) {
				_ = unix.Unmount(strconv.Itoa(int(grafted.Fd())), unix.MNT_DETACH)
			}
			return err
		}
	}
	return nil
}

// shows reports whether a path below root is the top of a tree.
func shows(root *os.File, path string, tree *os.File) bool {
	fd, err := unix.Openat2(int(root.Fd()), path, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return false
	}
	there := os.NewFile(uintptr(fd), path)
	defer there.Close()
	got, gotErr := there.Stat()
	want, wantErr := tree.Stat()
	return gotErr == nil && wantErr == nil && os.SameFile(got, want)
}

// enterNamespace moves the calling goroutine, for good, into a process's mount
// namespace. It is left in the host's /proc/self/fd, so that a descriptor's
// number is a path to it which the container has no say in.
func enterNamespace(pid int) error {
	namespace, err := os.Open(namespacePath(pid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	descriptors, err := OpenDir("/proc/self/fd")
	if err != nil {
		return err
	}
	defer descriptors.Close()

	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return err
	}
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
		return err
	}
	return unix.Fchdir(int(descriptors.Fd()))
}

func namespacePath(pid int) string { return fmt.Sprintf("/proc/%d/ns/mnt", pid) }
