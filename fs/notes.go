package fs

import "syscall"

// Besides inodes and handles, a session's slots hold two kinds of note on work under way.
const (
	// suspectBit marks the number of an inherited request. Its value is the deaths over it.
	suspectBit = 1 << 62
	// refusedBit marks a thread whose last change got ESTALE. Its value is that request's number.
	refusedBit = 1 << 61
)

func (s *session) note(key uint64) (value uint64, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, ok := s.byKey[key]; ok {
		return s.slots[i].value.Load(), true
	}
	return 0, false
}

func (s *session) setNote(key, value uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, ok := s.byKey[key]; ok {
		s.slots[i].value.Store(value)
	} else if s.insertLocked(key, value) == nil { // With no slot free, it goes unnoted.
		s.listNoteLocked(key)
	}
}

func (s *session) listNoteLocked(key uint64) {
	s.notes[key] = true
	s.noted.Store(true)
}

// dropNote removes a note, if its value is below a bound.
func (s *session) dropNote(key, below uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i, ok := s.byKey[key]; ok && s.slots[i].value.Load() < below {
		s.dropNoteLocked(key)
	}
}

func (s *session) dropNoteLocked(key uint64) {
	s.removeLocked(key, s.byKey[key])
	delete(s.notes, key)
	s.noted.Store(len(s.notes) > 0)
}

// dropRefusals forgets the threads that never tried again.
func (s *session) dropRefusals() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.notes {
		if key&refusedBit != 0 {
			s.dropNoteLocked(key)
		}
	}
}

func (r *request) threadKey() uint64 { return uint64(r.header.Pid) | refusedBit }

// followsRefusal reports whether this is the kernel's second try after ESTALE. There is no third.
func (r *request) followsRefusal() bool {
	if !r.session.noted.Load() {
		return false
	}
	refused, found := r.session.note(r.threadKey())
	return found && refused != r.number()
}

func (r *request) noteRefusal(errno syscall.Errno) {
	if errno == syscall.ESTALE && r.external == nil {
		r.session.setNote(r.threadKey(), r.number())
	}
}

// endRefusal follows the reply to a change, by when the thread's next one may have been refused.
func (r *request) endRefusal() {
	if r.session.noted.Load() {
		r.session.dropNote(r.threadKey(), r.number())
	}
}
