package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A scratch is a temporary directory that takes its daemons and mounts with it when it goes.
type scratch struct {
	dir      string
	cleanups []func() error
}

func withScratch(parent string, work func(*scratch) error) (err error) {
	// The mount table holds absolute paths with no symbolic links.
	if parent, err = filepath.Abs(parent); err != nil {
		return err
	}
	if parent, err = filepath.EvalSymlinks(parent); err != nil {
		return err
	}
	s := &scratch{}
	if s.dir, err = os.MkdirTemp(parent, "loam-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.remove()) }()
	return work(s)
}

// eachRound gives every round a scratch of its own, so that none finds the data of another.
func (b *bench) eachRound(work func(*scratch) error) error {
	for range b.rounds {
		if err := withScratch(b.dir, work); err != nil {
			return err
		}
	}
	return nil
}

func (s *scratch) path(name string) string { return filepath.Join(s.dir, name) }

func (s *scratch) mkdir(name string) (string, error) {
	return s.path(name), os.Mkdir(s.path(name), 0o755)
}

func (s *scratch) onRemove(cleanup func() error) { s.cleanups = append(s.cleanups, cleanup) }

func (s *scratch) remove() (err error) {
	for _, cleanup := range slices.Backward(s.cleanups) {
		err = errors.Join(err, cleanup())
	}
	if mountErr := unmountBelow(s.dir); mountErr != nil {
		return errors.Join(err, fmt.Errorf("%s is left behind: %w", s.dir, mountErr))
	}
	return errors.Join(err, os.RemoveAll(s.dir))
}

// unmountBelow also ends fuse-overlayfs and frees loop devices, which last as long as their mounts.
func unmountBelow(dir string) error {
	for {
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
		if err != nil || len(mounts) == 0 {
			return err
		}
		last := mounts[len(mounts)-1].Mountpoint
		if err := unix.Unmount(last, unix.MNT_DETACH); err != nil {
			return fmt.Errorf("unmount %s: %w", last, err)
		}
	}
}
