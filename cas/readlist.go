package cas

import (
	"cmp"
	"context"
	"encoding/hex"
	"time"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// A list of reads is its header, and its content in a box whose associated data is the object's name.
var readsFormat = disk.Format{Name: "list of reads", Magic: "loamred", Version: 1}

// saveLimit is how long a list of reads can delay the daemon's stop.
const saveLimit = 3 * time.Second

func readsOf(owner keys.Owner) string { return "reads/" + owner.String() + "/" }

func readsName(key *keys.Key, reader string) string {
	token := key.Blind(readsFormat.Magic, reader)
	return readsOf(key.Owner) + hex.EncodeToString(token[:])
}

// SaveReads puts in the bucket, in the background, what a reader may want next time. It is lost in an outage.
func (s *Store) SaveReads(key *keys.Key, reader string, reads []byte) {
	name, x := readsName(key, reader), &s.remote.sender
	object := append(readsFormat.Header(), key.Seal(reads, []byte(name))...)
	s.mu.Lock()
	defer s.mu.Unlock()
	if x.closing.Err() == nil && !key.Erased() {
		x.running.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), saveLimit)
			defer cancel()
			_ = s.remote.bucket.Put(ctx, name, object)
		})
	}
}

// LoadReads returns what SaveReads was last given on any host.
func (s *Store) LoadReads(ctx context.Context, key *keys.Key, reader string) ([]byte, error) {
	name := readsName(key, reader)
	object, err := s.remote.bucket.Get(ctx, name)
	if err == nil {
		err = readsFormat.Check(s.remote.bucket.URL(name), object)
	}
	if err != nil {
		return nil, err
	}
	reads, sound := key.Unseal(object[disk.HeaderSize:], []byte(name))
	if !sound {
		return nil, fault.Damaged.Errorf("%s is damaged", s.remote.bucket.URL(name))
	}
	return reads, nil
}

// DropReads deletes an owner's lists of reads, except those of some readers.
func (s *Store) DropReads(ctx context.Context, key *keys.Key, except []string) error {
	kept := map[string]bool{}
	for _, reader := range except {
		kept[readsName(key, reader)] = true
	}
	work, ctx := inParallel(ctx)
	listed := objects.Walk(ctx, s.remote.bucket, readsOf(key.Owner), "", func(object objects.Object) error {
		if !kept[object.Name] {
			work.Go(func() error { return s.remote.bucket.Delete(ctx, object.Name) })
		}
		return nil
	})
	return explainDeletion(cmp.Or(work.Wait(), listed))
}
