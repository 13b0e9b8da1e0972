package snapshot

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// defaultCacheBytes is how much of the bucket a home keeps, unless told otherwise.
const defaultCacheBytes = 10 << 30

// parallelStreams is how many histories are sent or fetched at once.
const parallelStreams = 32

// ErrNoRemote refuses to wait for a bucket that the home does not have.
var ErrNoRemote = fault.Usage.Errorf("this home has no remote; start its daemon with --remote and --key-file")

// remote is a library's part in a bucket.
type remote struct {
	*cluster.Cluster
	running   sync.WaitGroup
	finishing sync.Mutex // serialises queued work
	// takingOver keeps a new worker from asking the bucket, and so its mounts from waiting, until it serves them.
	takingOver atomic.Bool
	collector  atomic.Pointer[ID] // of the collection under way here

	// mu guards the rest. Take it before a tenure's.
	mu sync.Mutex
	// tended has the histories that this host holds or may hold, each with a reference.
	tended map[ID]*History
	fenced []*Fenced
	queued map[string]*func() error
}

// openKeys also joins the home's remote, if it has one.
func (l *Library) openKeys(nothingStored bool) error {
	hasData, err := keys.HasOwners(l.keys)
	if err != nil {
		return err
	}
	joined, err := cluster.Join(l.home, l.options.Remote, hasData, l.options.Log)
	if err != nil {
		return err
	}
	if joined == nil {
		l.ring, err = keys.Open(l.keys, nothingStored)
		return err
	}
	l.remote = &remote{Cluster: joined, tended: map[ID]*History{}, queued: map[string]*func() error{}}
	l.ring, err = keys.OpenShared(l.keys, joined.Master, joined)
	return err
}

func (l *Library) openBlobs(packs disk.Dir) (*cas.Store, error) {
	if l.remote == nil {
		return cas.Open(packs, l.ring, l.index, l.options.Log)
	}
	cache, err := l.home.Sub("cache")
	if err != nil {
		return nil, err
	}
	l.index.Remote = &catalog.Remote{Cluster: l.remote.Cluster, Flush: l.flushFor}
	return cas.OpenWithRemote(packs, l.ring, l.index, l.options.Log,
		cas.Remote{Objects: l.remote.Bucket(), Dir: cache, CacheBytes: cmp.Or(l.options.CacheBytes, defaultCacheBytes), Drops: drops{l}})
}

// flushFor puts data before the records that name it. A record that names none need not wait behind a large upload.
func (l *Library) flushFor(changes cluster.Changes) error {
	for _, value := range changes {
		if roots, err := cas.RefsIn(value); len(roots) > 0 || err != nil {
			return l.flush()
		}
	}
	return nil
}

func (l *Library) flush() error {
	if err := l.blobs.Flush(l.remote.Context()); err != nil {
		return l.remote.Note(err)
	}
	return nil
}

// resumeRemote finds what this host held when it last ran.
func (l *Library) resumeRemote() error {
	if l.remote == nil {
		return nil
	}
	if l.remote.Founding() {
		return l.found()
	}
	if !l.options.Remote.Resume && l.remote.Failure() == nil {
		// Before anything of an owner that was erased while this host was away can be sent or served.
		if err := l.hearErasures(); err != nil && !errors.Is(err, fault.Unreachable) {
			return err
		}
	}
	streams, err := l.index.Streams()
	for _, stream := range streams {
		if id := ID(stream.String()); !id.isLedger() {
			if err := l.resumeTending(id); err != nil && !errors.Is(err, fault.NotFound) {
				l.options.Log.Error("cannot tell whether a history has unsent changes", "history", id, "error", err)
			}
		}
	}
	return err
}

func (l *Library) resumeTending(id ID) error {
	h, err := l.referenceUnread(id)
	if err != nil {
		return err
	}
	defer h.unreference()
	if err := h.load(); err != nil || !h.isHeld() {
		return err
	}
	// Nothing says whether a branch was offered, or for how long this host was away.
	h.tenure.under(func() { h.tenure.exchanged, h.tenure.doubted = math.MaxUint64, !h.isBranch() })
	h.tend()
	return nil
}

// HasRemote reports whether the home has a bucket.
func (l *Library) HasRemote() bool { return l.remote != nil }

// KeyFile returns the path of the remote's key file, or "".
func (l *Library) KeyFile() string {
	if l.remote == nil {
		return ""
	}
	return l.remote.KeyFile()
}

// Ask begins a request, which must see what other hosts had sent by now.
func (l *Library) Ask() {
	if l.remote != nil {
		l.remote.Ask()
	}
}

// Outage returns why the last request to the bucket failed, or nil.
func (l *Library) Outage() error {
	if l.remote == nil {
		return nil
	}
	return l.remote.Failure()
}

// Doubt explains that something was not found while the bucket, which may have it, could not be asked.
func (l *Library) Doubt(err error) error {
	if l.remote != nil && fault.KindOf(err) == fault.NotFound {
		if failure := l.remote.Failure(); failure != nil {
			return fault.Unreachable.Errorf("%v; but another host may have made it, and %v", err, failure)
		}
	}
	return err
}

// current returns an owner's ledger with what other hosts have added. In an outage it is as this host last saw it.
func (l *Library) current(key *keys.Key) *Ledger {
	ledger := l.ledgerOf(key)
	if l.remote != nil && l.remote.Failure() == nil && !l.remote.takingOver.Load() {
		if err := ledger.book.Pull(); err != nil && !errors.Is(err, fault.Unreachable) {
			if l.hearErasures() == nil && key.Erased() {
				l.suspectErasure()
				return ledger
			}
			l.options.Log.Error("cannot read an owner's stream in the bucket", "owner", key.Owner, "error", err)
			_ = l.remote.Note(err)
		}
	}
	return ledger
}

func (r *remote) tendedNow() []*History {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.tended))
}

func (r *remote) holds(id ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := r.tended[id]
	return h != nil && h.isHeld()
}

// inParallel runs work on all of a list, and returns the first failure.
func inParallel[T any](list []T, work func(T) error) error {
	var group errgroup.Group
	group.SetLimit(parallelStreams)
	for _, each := range list {
		group.Go(func() error { return work(each) })
	}
	return group.Wait()
}
