package cas

import (
	"cmp"
	"errors"
	"io"

	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// soundWithBucket is Sound for a store with a bucket. A copy in the cache does not count.
func (a *Audit) soundWithBucket(key *keys.Key, ref Ref) bool {
	if a.cutOff {
		return false
	}
	at, err := ref, a.findWithBucket(ref)
	if errors.Is(err, io.EOF) {
		if moved, found, failure := a.store.relocate(key, ref); found {
			at, err = moved, a.findWithBucket(moved)
		} else {
			err = cmp.Or(failure, err)
		}
	}
	if err == nil && a.readData {
		err = a.store.View(at, func([]byte) error { return nil })
	}
	if err != nil {
		a.Lose(ref, err)
		return false
	}
	a.verdicts[ref.id.short()] = judgedSound
	return true
}

// findWithBucket fails with io.EOF if the pack is missing or too short. It asks the bucket once for each.
func (a *Audit) findWithBucket(ref Ref) error {
	s, pack := a.store, ref.hint.pack
	if size, err := s.dir.Size(packName(ref.owner, pack)); err == nil && size >= ref.hint.end() {
		return nil
	}
	if _, asked := a.sizes[pack]; !asked {
		name := objectName(ref.owner, pack)
		listed, err := s.remote.bucket.List(s.remote.sender.closing, name, "", 1)
		if err != nil {
			return unreachable(err)
		}
		if a.sizes[pack] = 0; len(listed) > 0 {
			a.sizes[pack] = listed[0].Size
		}
		if a.readData && a.sizes[pack] > 0 {
			s.remote.cache.Forget(objects.Range{Name: name, End: a.sizes[pack]})
		}
	}
	if a.sizes[pack] < ref.hint.end() {
		return io.EOF
	}
	return nil
}
