package store

import (
	"errors"
	"time"
)

// When to seal. Waiting keeps short-lived files out of the packs, and the
// limits bound memory, the journal, and what a snapshot may find left to do.
const (
	sealBytes  = 24 << 20
	quietBytes = 2 << 20
	quietTime  = time.Second
	maxAge     = time.Minute

	// Past either limit, changes wait for the sealer.
	maxVolumeDirty = 3 * sealBytes
	maxStoreDirty  = 128 << 20
	// A volume with less than this is not what fills the memory, and never waits.
	smallDirty = 256 << 10
)

var errClosed = errors.New("the volume is closed")

// sealer decides when a volume is sealed. It has no goroutine or timer while the volume is clean.
type sealer struct {
	seal             func() error
	timer            *time.Timer
	drowsy           bool // the timer waits for maxAge, unless a change comes first
	running, stopped bool
	failure          error
	dirtySince       time.Time
	lastChange       time.Time
}

func (s *sealer) stop() {
	if s.stopped = true; s.timer != nil {
		s.timer.Stop()
	}
}

// LastChange returns when the volume last changed, or the zero time if it has not since it was opened.
func (v *Volume) LastChange() time.Time {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.sealer.lastChange
}

// Dirty reports whether there are changes that are not sealed.
func (v *Volume) Dirty() bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.dirtyLocked() > 0
}

func (v *Volume) dirtyLocked() (bytes int64) {
	for _, l := range v.layers {
		bytes += l.bytes
	}
	return bytes
}

func (v *Volume) overLimitLocked() bool {
	dirty := v.dirtyLocked()
	// On a disk that is nearly full, a seal frees the journal's copy of the data.
	return v.journal != nil && dirty > smallDirty && (dirty > maxVolumeDirty || v.store.dirty.Load() > min(maxStoreDirty, v.store.blobs.Room()))
}

// admitLocked waits until a change may be made. It does not wait for a sealer
// that is failing: checkRoomLocked then refuses new data, and deleting goes on.
func (v *Volume) admitLocked() error {
	for !v.sealer.stopped {
		switch {
		case v.held:
		case v.sealer.failure == nil && v.overLimitLocked():
			v.startSealLocked()
		default:
			return nil
		}
		v.resumed.Wait()
	}
	return errClosed
}

// scheduleLocked follows every change.
func (v *Volume) scheduleLocked(now time.Time) {
	s := &v.sealer
	if s.lastChange = now; s.dirtySince.IsZero() {
		s.dirtySince = now
		v.armLocked()
	} else if s.drowsy {
		v.armLocked()
	}
	if v.layers[0].bytes >= sealBytes && s.failure == nil {
		v.startSealLocked()
	}
}

func (v *Volume) armLocked() {
	v.sealer.drowsy = false
	if s := &v.sealer; s.timer == nil {
		s.timer = time.AfterFunc(quietTime, v.tick)
	} else {
		s.timer.Reset(quietTime)
	}
}

func (v *Volume) tick() {
	v.mu.Lock()
	defer v.mu.Unlock()
	s, dirty := &v.sealer, v.dirtyLocked()
	if dirty == 0 || s.stopped {
		s.dirtySince = time.Time{}
		return
	}
	if s.failure != nil || time.Since(s.dirtySince) >= maxAge || (dirty >= quietBytes && time.Since(s.lastChange) >= quietTime) {
		v.startSealLocked()
	}
	if s.drowsy = s.failure == nil && !s.running && dirty < quietBytes; s.drowsy {
		s.timer.Reset(max(quietTime, maxAge-time.Since(s.dirtySince)))
	} else {
		v.armLocked()
	}
}

func (v *Volume) startSealLocked() {
	s := &v.sealer
	if s.running || s.stopped {
		return
	}
	s.running, s.dirtySince = true, time.Now()
	go func() {
		err := s.seal()
		v.mu.Lock()
		defer v.mu.Unlock()
		if s.running, s.failure = false, err; err == nil && v.layers[0].bytes >= sealBytes {
			v.startSealLocked()
		}
		v.resumed.Broadcast()
	}()
}

// DirtyBytes returns the size of all changes that are not sealed.
func (s *Store) DirtyBytes() int64 { return s.dirty.Load() }
