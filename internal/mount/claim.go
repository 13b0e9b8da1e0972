package mount

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// claim is a directory that is being made a stage's own.
type claim struct {
	dir  string
	lock *os.File // keeps other helpers out until the directory is visibly taken
	undo func()
}

func (t *Table) claimDir(s stage, asked string) (claim, error) {
	dir, err := t.checkDir(asked)
	if err != nil {
		return claim{}, err
	}
	missing := missingDirs(dir)
	removeMade := func() {
		for _, made := range missing {
			_ = unix.Rmdir(made) // stays if somebody else uses it by now
		}
	}
	lock, err := makeAndLock(dir)
	if err != nil {
		removeMade()
		return claim{}, unusable(asked, err)
	}
	// Another helper may have been first.
	if _, err = t.checkDir(asked); err == nil {
		err = os.Symlink(dir, s.dirLink(dir))
	}
	if err != nil && !errors.Is(err, fs.ErrExist) { // noted already, and since emptied by hand
		_ = lock.Close()
		return claim{}, err
	}
	return claim{dir: dir, lock: lock, undo: func() {
		_ = s.releaseDir(dir)
		removeMade()
	}}, nil
}

// missingDirs returns what os.MkdirAll would make, deepest first.
func missingDirs(dir string) []string {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return append([]string{dir}, missingDirs(filepath.Dir(dir))...)
}

func makeAndLock(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	// Not waiting: the holder could be any program, and another helper would win anyway.
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		_ = lock.Close()
		return nil, fault.Conflict.Errorf("it is busy")
	}
	return lock, nil
}

// releaseDirs empties all the directories that the user named for this stage.
func (s stage) releaseDirs() error {
	links, first := namesExcept(s.dirs(), nil)
	for _, link := range links {
		dir, err := os.Readlink(filepath.Join(s.dirs(), link))
		if err == nil {
			err = s.releaseDir(dir)
		}
		first = cmp.Or(first, err)
	}
	return first
}

// releaseDir empties one of them, if it still shows this stage.
func (s stage) releaseDir(dir string) (err error) {
	if privileged() {
		err = detachWhere(func(m *mountinfo.Info) bool { return m.Mountpoint == dir && m.Source == s.tag() })
	} else {
		err = s.unlinkParts(dir)
	}
	if err != nil {
		return fmt.Errorf("cannot release %q: %w", dir, err)
	}
	return os.Remove(s.dirLink(dir))
}

// unlinkParts undoes linkParts. Files that the user has put beside the links stay.
func (s stage) unlinkParts(dir string) error {
	places, err := os.ReadFile(s.linkList())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if owner, err := os.Readlink(filepath.Join(dir, controlName)); err == nil && owner != s.control() {
		return nil // emptied by hand, and another sandbox's by now
	}
	for place := range strings.Lines(string(places)) {
		link := filepath.Join(dir, strings.TrimSuffix(place, "\n"))
		if _, err := os.Readlink(link); err == nil {
			if err := os.Remove(link); err != nil {
				return err
			}
		}
		for parent := filepath.Dir(link); parent != dir && unix.Rmdir(parent) == nil; {
			parent = filepath.Dir(parent)
		}
	}
	return nil
}
