package store

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"syscall"
	"testing"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/journal"
)

type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

func must(t tester, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// fixture is a durable volume with the steps that a history would take for it.
type fixture struct {
	*Volume
	t       tester
	home    *blobtest.Home
	options Options
	kernel  *recordingKernel
}

var volumesMade int

func newFixture(t tester, home *blobtest.Home, s *Store) *fixture {
	volumesMade++
	f := &fixture{t: t, home: home, options: Options{Journals: home.Sub("journal"), ID: fmt.Sprint("v", volumesMade), Key: home.Key("ann")}}
	f.options.Seal = func() error { return errors.New("the test seals by itself") }
	f.writing(func(out *cas.Writer) error {
		d, err := s.Draft(out, State{})
		must(t, err)
		f.options.State, err = d.Finish()
		return err
	})
	f.open(s)
	return f
}

func simpleFixture(t *testing.T) *fixture {
	home := blobtest.New(t)
	f := newFixture(t, home, New(home.Blobs))
	t.Cleanup(f.close)
	return f
}

func (f *fixture) open(s *Store) {
	var err error
	f.Volume, err = s.Open(f.options)
	must(f.t, err)
	if f.kernel != nil {
		must(f.t, f.Attach(f.kernel))
	}
}

func (f *fixture) close() {
	must(f.t, errors.Join(f.Close(), journal.Remove(f.options.Journals, f.options.ID, f.options.Key)))
}

// crash opens the volume again from its last seal and its journal.
func (f *fixture) crash() {
	must(f.t, f.Close())
	f.open(f.store)
}

func (f *fixture) writing(work func(*cas.Writer) error) {
	f.t.Helper()
	out := f.home.Blobs.NewWriter(f.options.Key)
	defer out.Abandon()
	must(f.t, errors.Join(work(out), out.Commit()))
}

func (f *fixture) freeze() *Frozen {
	frozen, err := Freeze([]*Volume{f.Volume})
	must(f.t, err)
	return frozen[0]
}

func (f *fixture) finishSeal(frozen *Frozen) State {
	f.writing(frozen.Seal)
	f.options.State, f.options.Position = frozen.State, frozen.Position
	frozen.Install()
	return frozen.State
}

func (f *fixture) snapshot() (clean State) {
	live := f.finishSeal(f.freeze())
	f.writing(func(out *cas.Writer) (err error) {
		clean, _, err = f.store.Clean(out, live)
		return err
	})
	return clean
}

func (f *fixture) restore(target State) (stillOpen []string, failure error) {
	r, err := f.Replace()
	must(f.t, err)
	r.Hold()
	f.finishSeal(f.freeze())
	f.writing(func(out *cas.Writer) error {
		var state State
		if state, failure = r.Plan(out, target); failure == nil {
			f.options.State = state
			r.Install()
		}
		return nil
	})
	must(f.t, r.End())
	return r.StillOpen, failure
}

func (f *fixture) place(name string) Place {
	dir, err := f.MkdirAll(path.Dir(name))
	must(f.t, err)
	return Place{dir, path.Base(name)}
}

func (f *fixture) put(name string, content []byte) Ino {
	a, err := f.Resolve(name, false)
	if errors.Is(err, syscall.ENOENT) {
		a.Ino, err = f.Create(Request{}, f.place(name), NewInode{Mode: syscall.S_IFREG | 0o644})
	}
	must(f.t, errors.Join(err, f.SetAttr(Request{}, a.Ino, SetSize, Attr{}), f.Write(Request{}, a.Ino, 0, content, 0)))
	return a.Ino
}

func content(t tester, v *Volume, ino Ino) []byte {
	a, err := v.Stat(ino)
	must(t, err)
	data, err := io.ReadAll(v.Reader(a))
	must(t, err)
	return data
}

// described is all that a program can see of one path.
type described struct {
	Attr
	content string
}

func describe(t tester, v *Volume) map[string]described {
	all := map[string]described{}
	var visit func(name string, a Attr)
	visit = func(name string, a Attr) {
		d := described{Attr: a}
		switch a.Type() {
		case syscall.S_IFREG:
			d.content = fmt.Sprintf("%x", sha256.Sum256(content(t, v, a.Ino)))
		case syscall.S_IFLNK:
			d.content, _ = v.Readlink(a.Ino)
		case syscall.S_IFDIR:
			must(t, v.List(a.Ino, func(entry string, a Attr) bool {
				visit(path.Join(name, entry), a)
				return true
			}))
		}
		all[name] = d
	}
	root, err := v.Stat(Root)
	must(t, err)
	visit(".", root)
	return all
}

// recordingKernel knows the inodes that the test says, and keeps the last invalidation.
type recordingKernel struct {
	open map[Ino]bool
	last Invalidation
}

func (k *recordingKernel) Knows(ino Ino) bool             { return k.open[ino] }
func (k *recordingKernel) IsOpen(ino Ino) bool            { return k.open[ino] }
func (k *recordingKernel) IsOpenToWrite(ino Ino) bool     { return k.open[ino] }
func (k *recordingKernel) Flush() error                   { return nil }
func (k *recordingKernel) NewNotifier() (Notifier, error) { return k, nil }
func (k *recordingKernel) Fire() error                    { return nil }

func (k *recordingKernel) Arm(invalidation *Invalidation) error {
	k.last = *invalidation
	return nil
}

func (f *fixture) mount() {
	f.kernel = &recordingKernel{open: map[Ino]bool{}}
	must(f.t, f.Attach(f.kernel))
}
