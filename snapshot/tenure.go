package snapshot

import (
	"errors"
	"sync"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// With a remote, a history is either held by this host, which then works on it as if there
// were none and sends its records later, or a replica, which has no journal and takes no change.
// A host holds it from the segment in which it says so until any other host's segment.

// tenure is how a history stands with the bucket.
type tenure struct {
	// Take these in this order, all before the library's naming.
	attending, exchanging, sending sync.Mutex
	// changing is held while a replica changes, and between the two states. Take it before the history's mu.
	changing sync.Mutex

	// mu guards the rest, and is never held for long.
	mu      sync.Mutex
	stamp   cluster.Stamp // that head and volumes are as of, if it is a replica
	held    bool
	writers int
	partial bool           // it is a rescue under way, and better than nothing even with blobs lost
	leaving bool           // it takes no more writers
	doubted bool           // another host may have overtaken this one, so the next segment is due even if empty
	lostTo  *cluster.Stamp // of the host that overtook this one
	// commits counts local records. The others are its values when last sent and exchanged.
	commits, sent, exchanged uint64
	since, attended          time.Time
	unmerged                 error // why the last exchange failed
	failing                  bool  // so did the last attendance
	// vouched says that any collection since has found the history held. Published has the roots of its head in the bucket, if known.
	vouched   bool
	published []cas.Ref
}

// under runs a use of the fields that mu guards.
func (t *tenure) under(use func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	use()
}

func (h *History) isHeld() (held bool) {
	h.tenure.under(func() { held = h.tenure.held })
	return held
}

func (h *History) doubt() {
	h.tenure.under(func() { h.tenure.doubted, h.tenure.vouched = true, false })
}

func (h *History) isBranch() bool { return h.Info().Host != "" }

// load reads the head as this host has it.
func (h *History) load() error {
	if h.library.remote == nil {
		return h.loadHead()
	}
	if h.head.Load() != nil {
		return nil
	}
	h.tenure.changing.Lock()
	defer h.tenure.changing.Unlock()
	if h.head.Load() != nil {
		return nil
	}
	return h.adoptStamp()
}

// refresh brings a replica up to date.
func (h *History) refresh() error {
	r := h.library.remote
	if r == nil || h.isHeld() || r.takingOver.Load() {
		return nil
	}
	if err := r.Lock(&h.tenure.changing); err != nil {
		return err
	}
	defer h.tenure.changing.Unlock()
	return h.pull()
}

// catchUp keeps a history that this host holds, but is not using, from showing a state that other hosts have left behind.
func (h *History) catchUp() {
	r, t := h.library.remote, &h.tenure
	if r == nil || r.takingOver.Load() || r.Failure() != nil {
		return
	}
	var doubted, mergeable bool
	t.under(func() { doubted, mergeable = t.writers == 0 && t.doubted, t.writers == 0 && t.unmerged == nil })
	if doubted {
		_ = h.send(false) // A takeover is told by TellFenced, and in an outage work goes on.
	}
	if mergeable && h.isBranch() && r.Failure() == nil {
		if newest, base, err := h.standing(); err == nil && !sameTree(newest.State, base) {
			h.Glance()
		}
	}
}

// isUntold reports whether no other host can have written to a history that has no stream here. It needs changing.
func (h *History) isUntold() bool {
	r := h.library.remote
	return h.tenure.stamp.Number == 0 && (r.Founding() || h.Info().Host == r.Self.ID)
}

// pull needs changing.
func (h *History) pull() error {
	if h.isHeld() || h.isUntold() {
		return nil
	}
	if err := h.book.Pull(); errors.Is(err, fault.Damaged) {
		if removed, _ := h.isRemoved(); removed {
			return errRemoved(h.id)
		}
		return err
	} else if err != nil {
		return err
	}
	if stamp, _, err := h.book.Stamp(); err != nil || stamp.Number == h.tenure.stamp.Number {
		return err
	}
	return h.adoptStamp()
}

// adoptStamp makes the history what its book says: held or a replica, with that head. It needs changing, and no writers.
func (h *History) adoptStamp() error {
	l, t := h.library, &h.tenure
	stamp, told, err := h.book.Stamp()
	if err != nil {
		return err
	}
	current := new(head)
	recorded, err := h.book.Get(tableHead, "", "", current)
	if err != nil {
		return err
	}
	held := recorded && !told || stamp.Tenure == cluster.Held && stamp.Writer.ID == l.remote.Self.ID
	// What is held must open even if another host has removed it, for its unsent work to be kept.
	if !recorded || !held && h.head.Load() == nil {
		first, err := l.firstHead(h.key, h.id)
		if err != nil {
			return err
		}
		if !recorded {
			current = &first
		}
	}
	unsent := false
	if held && !recorded {
		err = h.recordHead(current)
	}
	if held && err == nil {
		_, unsent, err = h.book.Unsent()
	}
	if err == nil {
		err = h.become(current, held)
	}
	if err != nil {
		return err
	}
	var published []cas.Ref
	if held && !unsent {
		published, _ = rootsOf(current) // With none, they are read from the bucket.
	}
	t.under(func() {
		t.vouched, t.published = false, published
		if t.stamp, t.held, t.leaving, t.doubted, t.lostTo = stamp, held, false, false, nil; unsent {
			t.commits++
		} else {
			t.sent = t.commits
		}
	})
	if held && (unsent || !h.isBranch()) {
		h.tend()
	}
	return nil
}

func (h *History) recordHead(current *head) error {
	return h.book.Update(func(tx *catalog.Tx) error {
		tx.Put(tableHead, "", "", current)
		return nil
	})
}

// become replaces the head and the open volumes. Readers of the old ones go on undisturbed.
func (h *History) become(current *head, held bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if err := h.checkOpenLocked(); err != nil {
		return err
	}
	h.head.Store(current)
	h.replica = !held
	old := *h.volumes.Load()
	if len(old) == 0 {
		return nil
	}
	volumes, err := map[string]*store.Volume{}, h.settleLocked()
	for path := range current.Info.Volumes {
		if err == nil {
			volumes[path], err = h.openVolumeLocked(path)
		}
		if err == nil && old[path] != nil {
			volumes[path].Inherit(old[path])
		}
	}
	if err != nil {
		h.replica, old = true, volumes
	} else {
		h.volumes.Store(&volumes)
	}
	for _, v := range old {
		if v != nil && v.Durable() {
			_ = v.Close() // Its journal is sealed, or untouched.
		}
	}
	return err
}
