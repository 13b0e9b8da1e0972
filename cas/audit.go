package cas

import (
	"errors"
	"io"
	"io/fs"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// Flaw is what is wrong with one pack.
type Flaw struct {
	// Lost counts the needed blobs that cannot be read. Misfiled counts those that
	// only their references find, and that a rebuilt index or a sweep would not.
	Lost, Misfiled int
	// Cause is the first failure.
	Cause error
}

type verdict uint8

const (
	judgedSound verdict = iota + 1
	judgedWhole         // and so is all that it refers to
	judgedLost
)

// Audit verifies blobs, each only once. Its user must have a Hold.
type Audit struct {
	// Flaws is by the path of the pack.
	Flaws map[string]*Flaw
	// Outage must be set if the store has a bucket. It is told when that fails, after which the flaws mean nothing.
	Outage func(error)

	store    *Store
	readData bool
	cutOff   bool // by an outage
	verdicts map[shortID]verdict
	misfiled []Ref
	sizes    map[packID]int64 // as the disk has them
	buffer   []byte
}

// BeginAudit starts an audit, which unless it is to read data only finds each blob.
func (s *Store) BeginAudit(readData bool) *Audit {
	s.catchUp(false)
	s.closeReaders() // They would go on reading a file that was deleted or replaced.
	return &Audit{Flaws: map[string]*Flaw{}, store: s, readData: readData, verdicts: map[shortID]verdict{}, sizes: map[packID]int64{}}
}

// Sound reports whether a blob can be read.
func (a *Audit) Sound(ref Ref) bool {
	if known := a.verdicts[ref.id.short()]; known != 0 {
		return known != judgedLost
	}
	s := a.store
	key, err := s.ring.Of(ref.owner)
	if err != nil {
		a.Lose(ref, err)
		return false
	}
	if s.remote != nil {
		return a.soundWithBucket(key, ref)
	}
	indexed, found := s.locate(key, ref.id)
	if !found {
		s.catchUp(true)
		indexed, found = s.locate(key, ref.id)
	}
	if err = errMalformed; found {
		err = a.verify(key, indexed)
	}
	if err != nil {
		if lost := s.View(ref, func([]byte) error { return nil }); lost != nil {
			a.Lose(ref, lost)
			return false
		}
		a.flaw(ref, err).Misfiled++
		a.misfiled = append(a.misfiled, ref)
	}
	a.verdicts[ref.id.short()] = judgedSound
	return true
}

func (a *Audit) verify(key *keys.Key, ref Ref) (err error) {
	s, name := a.store, packName(ref.owner, ref.hint.pack)
	if a.readData {
		id, err := s.readEntry(key, ref.hint, &a.buffer)
		if err == nil && id != ref.id {
			err = errMalformed
		}
		return err
	}
	if a.sizes[ref.hint.pack] >= ref.hint.end() {
		return nil
	}
	if _, err := s.reader(ref); err != nil {
		return err
	}
	if a.sizes[ref.hint.pack], err = s.dir.Size(name); err == nil && a.sizes[ref.hint.pack] < ref.hint.end() {
		err = io.EOF
	}
	return err
}

func (a *Audit) flaw(ref Ref, cause error) *Flaw {
	path := a.store.where(a.store.follow(ref))
	if a.Flaws[path] == nil {
		if errors.Is(cause, io.EOF) || errors.Is(cause, fs.ErrNotExist) {
			cause = fault.Damaged.Errorf("it is missing or cut short")
		}
		a.Flaws[path] = &Flaw{Cause: cause}
	}
	return a.Flaws[path]
}

// Lose records that a blob is of no use.
func (a *Audit) Lose(ref Ref, cause error) {
	if errors.Is(cause, fault.Unreachable) {
		a.cutOff = true
		a.Outage(cause)
	}
	a.verdicts[ref.id.short()] = judgedLost
	a.flaw(ref, cause).Lost++
}

// Vouch records that a blob is sound, with all that it refers to.
func (a *Audit) Vouch(ref Ref) { a.verdicts[ref.id.short()] = judgedWhole }

// Whole reports whether Vouch has been called for a blob.
func (a *Audit) Whole(ref Ref) bool { return a.verdicts[ref.id.short()] == judgedWhole }

// Refile stores a new copy of each misfiled blob.
func (a *Audit) Refile() error {
	s, writers := a.store, map[keys.Owner]*Writer{}
	for _, ref := range a.misfiled {
		key, err := s.ring.Of(ref.owner)
		if err != nil {
			return err
		}
		if writers[ref.owner] == nil {
			writers[ref.owner] = s.NewWriter(key)
			defer writers[ref.owner].Abandon()
		}
		err = s.View(ref, func(blob []byte) error {
			_, err := writers[ref.owner].add(ref.id, encodeEntry(nil, key, ref.id, blob, mayCompress(blob)))
			return err
		})
		if err != nil {
			return err
		}
	}
	for _, out := range writers {
		if err := out.Commit(); err != nil {
			return err
		}
	}
	return nil
}
