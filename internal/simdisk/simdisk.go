// Package simdisk is a disk for tests, in memory. It can fail any call, and lose
// power: then it keeps what was synced, and drops, tears or reorders the rest.
package simdisk

import (
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/loamfs/loam/internal/disk"
)

// Plan says which of the next calls go wrong, counting from 1. Zero is none.
type Plan struct {
	// Fail is the call that fails with Errno, perhaps after doing a part of its work.
	Fail  int
	Errno syscall.Errno
	// Stop is the call during which the machine stops. It and all later ones fail.
	Stop int
}

// Disk is a disk.Device for one run of a program.
type Disk struct {
	mu      sync.Mutex
	random  *rand.Rand
	dirs    map[string]*dir
	plan    Plan
	calls   int
	stopped bool
}

type dir struct {
	names, synced map[string]*file
	unsynced      []naming
}

// naming is one atomic change of a directory: it removes a name, adds one, or both.
type naming struct {
	removed, added string
	file           *file
}

func (n naming) apply(names map[string]*file) {
	delete(names, n.removed)
	if n.added != "" {
		names[n.added] = n.file
	}
}

func newDir(names map[string]*file) *dir { return &dir{names: names, synced: maps.Clone(names)} }

// New returns a disk with one empty directory.
func New(root string, seed uint64) *Disk {
	return &Disk{random: rand.New(rand.NewPCG(seed, 0)), dirs: map[string]*dir{root: newDir(map[string]*file{})}}
}

// Follow replaces the plan, and counts calls from now.
func (d *Disk) Follow(plan Plan) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.plan, d.calls = plan, 0
}

// Progress returns the calls since Follow, and whether the machine has stopped.
func (d *Disk) Progress() (calls int, stopped bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.calls, d.stopped
}

// Kill ends the program, and returns the disk as the next one finds it: the kernel still has every write.
func (d *Disk) Kill() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	return &Disk{random: d.random, dirs: d.dirs}
}

// CutPower ends the program, and returns the disk as it is after a restart.
func (d *Disk) CutPower() *Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	after := &Disk{random: d.random, dirs: map[string]*dir{}}
	for _, path := range slices.Sorted(maps.Keys(d.dirs)) { // Parents come first.
		parent := filepath.Dir(path)
		if d.dirs[parent] != nil && (after.dirs[parent] == nil || after.dirs[parent].names[filepath.Base(path)] == nil) {
			continue
		}
		names, luck := maps.Clone(d.dirs[path].synced), d.luck()
		for _, n := range d.dirs[path].unsynced {
			if d.random.Float64() < luck {
				n.apply(names)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(names)) {
			names[name] = names[name].afterCut(d)
		}
		after.dirs[path] = newDir(names)
	}
	return after
}

// luck is the chance of each unsynced piece of one file or directory to reach the disk.
func (d *Disk) luck() float64 { return []float64{0, 0, 0.5, 0.95, 1}[d.random.IntN(5)] }

// call runs one counted call. If it is to fail, work gets true, and may do a part.
func (d *Disk) call(op, path string, work func(failing bool) error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	var err error = syscall.EIO
	if !d.stopped {
		d.calls++
		d.stopped = d.calls == d.plan.Stop
		switch failure := work(d.stopped || d.calls == d.plan.Fail); {
		case d.calls == d.plan.Fail:
			err = d.plan.Errno
		case !d.stopped:
			err = failure
		}
	}
	if err != nil {
		return &fs.PathError{Op: op, Path: path, Err: err}
	}
	return nil
}

// in is call for an entry of a directory that exists. A failing call does nothing.
func (d *Disk) in(op, path string, work func(parent *dir, name string) error) error {
	return d.call(op, path, func(failing bool) error {
		parent := d.dirs[filepath.Dir(path)]
		if failing || parent == nil {
			return syscall.ENOENT
		}
		return work(parent, filepath.Base(path))
	})
}

// on is in for an entry that exists.
func (d *Disk) on(op, path string, work func(parent *dir, name string)) error {
	return d.in(op, path, func(parent *dir, name string) error {
		if parent.names[name] == nil {
			return syscall.ENOENT
		}
		work(parent, name)
		return nil
	})
}

func (p *dir) change(n naming) {
	n.apply(p.names)
	p.unsynced = append(p.unsynced, n)
}

// Open implements disk.Device.
func (d *Disk) Open(path string, flags int) (opened disk.Handle, err error) {
	err = d.in("open", path, func(parent *dir, name string) error {
		switch exists := parent.names[name] != nil; {
		case exists && flags&os.O_EXCL != 0:
			return syscall.EEXIST
		case !exists && flags&os.O_CREATE == 0:
			return syscall.ENOENT
		case !exists:
			parent.change(naming{added: name, file: &file{modified: time.Now()}})
		}
		opened = &handle{disk: d, path: path, file: parent.names[name]}
		return nil
	})
	return opened, err
}

// Mkdir implements disk.Device.
func (d *Disk) Mkdir(path string) error {
	return d.in("mkdir", path, func(parent *dir, name string) error {
		if parent.names[name] != nil {
			return syscall.EEXIST
		}
		parent.change(naming{added: name, file: &file{}})
		d.dirs[path] = newDir(map[string]*file{})
		return nil
	})
}

// Rename implements disk.Device, within one directory.
func (d *Disk) Rename(from, to string) error {
	return d.on("rename", from, func(parent *dir, name string) { parent.change(naming{name, filepath.Base(to), parent.names[name]}) })
}

// Remove implements disk.Device.
func (d *Disk) Remove(path string) error {
	return d.on("remove", path, func(parent *dir, name string) { parent.change(naming{removed: name}) })
}

// Stat implements disk.Device.
func (d *Disk) Stat(path string) (size int64, modified time.Time, err error) {
	err = d.on("stat", path, func(parent *dir, name string) {
		size, modified = int64(len(parent.names[name].cached)), parent.names[name].modified
	})
	return size, modified, err
}

// List implements disk.Device.
func (d *Disk) List(path string) (names []string, err error) {
	err = d.in("list", filepath.Join(path, "entry"), func(listed *dir, _ string) error {
		names = slices.Sorted(maps.Keys(listed.names))
		return nil
	})
	return names, err
}

// SyncDir implements disk.Device.
func (d *Disk) SyncDir(path string) error {
	return d.in("sync", filepath.Join(path, "entry"), func(synced *dir, _ string) error {
		synced.synced, synced.unsynced = maps.Clone(synced.names), nil
		return nil
	})
}

// Free implements disk.Device. Only a Plan fills this disk.
func (d *Disk) Free(string) (int64, error) { return 1 << 40, nil }
