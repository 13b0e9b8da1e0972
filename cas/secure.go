package cas

import (
	"context"
	"errors"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// WasCollected reports whether any collection has dropped packs of an owner's from the bucket.
func (s *Store) WasCollected(key *keys.Key) (bool, error) {
	drops, err := s.remote.drops.Count(key)
	return drops > 0, err
}

// Securer makes sure of blobs that a record is about to name. Another host's collection
// cannot see what this one has yet to publish, and may have dropped their packs.
type Securer struct {
	// Lost counts the blobs that are neither in the bucket nor in the cache.
	Lost int

	store     *Store
	ctx       context.Context
	standings map[keys.Owner]*standing
	writers   map[keys.Owner]*Writer
}

// NewSecurer returns a Securer, which must end with Commit.
func (s *Store) NewSecurer(ctx context.Context) *Securer {
	return &Securer{store: s, ctx: ctx, standings: map[keys.Owner]*standing{}, writers: map[keys.Owner]*Writer{}}
}

// Secure stores a blob again unless it has a copy that no collection has dropped. It keeps that from any sweep under way here.
func (c *Securer) Secure(ref Ref) error {
	s := c.store
	key, err := s.ring.Of(ref.owner)
	if err == nil && c.standings[ref.owner] == nil {
		c.standings[ref.owner], err = s.standingOf(key)
	}
	if err != nil || c.standings[ref.owner].drops == 0 && s.keep(ref.hint.pack) {
		return err
	}
	var doomed []Ref
	for found := true; found; {
		if stays, err := s.stays(c.ctx, key, c.standings[ref.owner], ref.hint.pack); err != nil || stays && s.keep(ref.hint.pack) {
			return err
		}
		if doomed = append(doomed, ref); len(doomed) == 1 {
			indexed, _ := s.locate(key, ref.id) // The cache may have that copy instead.
			doomed = append(doomed, indexed)
		}
		if ref, found, err = s.relocate(key, ref); err != nil {
			return err
		}
	}
	return c.storeAgain(key, doomed)
}

func (c *Securer) storeAgain(key *keys.Key, copies []Ref) error {
	var blob []byte
	for _, ref := range copies {
		if err := c.store.loadOnce(key, ref, &blob); errors.Is(err, fault.Damaged) {
			continue
		} else if err != nil {
			return err
		}
		if c.writers[key.Owner] == nil {
			c.writers[key.Owner] = c.store.NewWriter(key)
		}
		_, err := c.writers[key.Owner].add(ref.id, encodeEntry(nil, key, ref.id, blob, mayCompress(blob)))
		return err
	}
	c.Lost++
	return nil
}

// Commit makes the new copies durable here. Flush then sends them.
func (c *Securer) Commit() (err error) {
	for _, out := range c.writers {
		err = errors.Join(err, out.Commit())
	}
	return err
}
