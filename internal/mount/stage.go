package mount

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

const tagPrefix = "loam:"

// stage is the private directory of one exposed sandbox, for the routes that are not volumes.
type stage string

func (t *Table) stage(id string) stage { return stage(filepath.Join(t.stages(), id)) }

func (s stage) path(name string) string { return filepath.Join(string(s), name) }

func (s stage) control() string { return s.path("control") }
func (s stage) secrets() string { return s.path("secrets") }
func (s stage) root() string    { return s.path("root") }
func (s stage) dirs() string    { return s.path("dirs") }

// dirLink names the link that notes a directory in which the stage is shown.
func (s stage) dirLink(dir string) string { return filepath.Join(s.dirs(), digest(dir)) }

// linkList names the file that lists the links made in each of those directories.
func (s stage) linkList() string { return s.path("links") }

// tag is the source of the memory filesystems mounted for this stage, by which
// they are known in the mount table.
func (s stage) tag() string { return tagPrefix + digest(string(s)) }

func digest(path string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(path))) }

// source returns the directory behind the index'th route.
func (s stage) source(index int, route Route) string {
	switch {
	case route.Kind == Scratch, route.Kind == Host && privileged():
		return s.path(fmt.Sprintf("%s-%d", route.Kind, index))
	case route.Kind == Secret:
		return s.secrets()
	default:
		return route.Source
	}
}

// prepare fills a new stage with what the plan's routes need.
func (s stage) prepare(plan Plan) error {
	if err := cmp.Or(os.Mkdir(s.dirs(), 0o700), s.prepareControl()); err != nil {
		return err
	}
	for i, route := range plan.Routes {
		var err error
		switch route.Kind {
		case Volume:
			raiseReadAhead(route.Source)
		case Host:
			if privileged() {
				err = bindHostDir(route.Source, s.source(i, route))
			}
		case Scratch:
			err = s.prepareScratch(s.source(i, route), route, plan)
		case Secret:
			err = s.prepareSecrets()
		}
		if err != nil {
			return err
		}
	}
	return s.writeSecrets(plan)
}

// prepareScratch makes a native directory. That has no quota, so a route with one gets a tmpfs.
func (s stage) prepareScratch(dir string, route Route, plan Plan) error {
	if err := os.Mkdir(dir, 0o755); err != nil {
		return err
	}
	if route.Bytes > 0 || route.Inodes > 0 {
		if !privileged() {
			return fault.Refused.Errorf("a quota on the scratch route %q needs root; remove it, or run the daemon as root", route.Path)
		}
		options := "mode=755"
		if route.Bytes > 0 {
			options += fmt.Sprintf(",size=%d", route.Bytes)
		}
		if route.Inodes > 0 {
			options += fmt.Sprintf(",nr_inodes=%d", route.Inodes)
		}
		if err := unix.Mount(s.tag(), dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
			return fmt.Errorf("mounting the scratch route %q: %w", route.Path, err)
		}
	}
	return giveTo(dir, plan)
}

// giveTo makes the mount's owner own a path. Without root, everything is the user's already.
func giveTo(path string, plan Plan) error {
	if !privileged() {
		return nil
	}
	return os.Chown(path, int(plan.UID), int(plan.GID))
}

// prepareControl puts the running binary beside the place for the socket, by
// the cheapest means that works: a bind needs root and a link needs one filesystem.
func (s stage) prepareControl() error {
	if err := os.Mkdir(s.control(), 0o755); err != nil {
		return err
	}
	binary := filepath.Join(s.control(), "loam")
	if !privileged() && unix.Linkat(unix.AT_FDCWD, ownBinary, unix.AT_FDCWD, binary, unix.AT_SYMLINK_FOLLOW) == nil {
		return nil
	}
	target, err := os.OpenFile(binary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o555)
	if err != nil {
		return err
	}
	if !privileged() || bindBinary(binary) != nil {
		err = copyBinary(target)
	}
	return errors.Join(err, target.Close())
}

func bindBinary(target string) error {
	tree, err := Bind{Source: ownBinary, ReadOnly: true}.Clone()
	if err != nil {
		return err
	}
	defer tree.Close()
	return unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

func copyBinary(target *os.File) error {
	binary, err := os.Open(ownBinary)
	if err != nil {
		return err
	}
	defer binary.Close()
	_, err = io.Copy(target, binary)
	return err
}
