package snapshot

import (
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
)

// fenceRemoval ends a history's stream, so that no host can go on with it. Until done, it is not tended.
func (l *Library) fenceRemoval(name Name) (id ID, done func(), err error) {
	if l.remote == nil {
		return "", func() {}, nil
	}
	if l.isBranched(name) {
		return "", nil, fault.Refused.Errorf("%s cannot be removed in a home with a remote, since each host has a branch; delete the files instead", name)
	}
	if id, err = l.find(name); err != nil {
		return "", nil, err
	}
	h, err := l.reference(id)
	if err != nil {
		return "", nil, err
	}
	t := &h.tenure
	t.attending.Lock()
	done = func() {
		h.untendIfDone()
		t.attending.Unlock()
		h.unreference()
	}
	if err := h.endStream(); err != nil {
		done()
		return "", nil, err
	}
	return id, done, nil
}

func (h *History) endStream() error {
	t := &h.tenure
	t.sending.Lock()
	defer t.sending.Unlock()
	t.changing.Lock()
	defer t.changing.Unlock()
	if h.acquired.Load() > 0 {
		return ErrInUse
	}
	if _, err := h.take(cluster.Removed, false); err != nil || !h.isHeld() {
		return err
	}
	left, err := h.leave(cluster.Removed)
	if !left && err == nil {
		err = ErrInUse
	}
	return err
}
