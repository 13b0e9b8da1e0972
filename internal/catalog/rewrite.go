package catalog

import (
	"errors"
	"path"
	"slices"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/records"
)

// workshop is where a stream is written anew, under the name that its cipher is bound to.
const workshop = "rewriting"

// Rewrite replaces a damaged stream with the index's copy of its facts. It fails,
// and changes nothing, unless that copy is whole and has the stream's last record.
func (b *Book) Rewrite() error {
	if b.catalog.Remote != nil {
		return fault.Damaged.Errorf("the index cannot tell which of its records the bucket has")
	}
	b.updating.Lock()
	defer b.updating.Unlock()
	behind := b.reading(func() error { return nil })
	b.appending.Lock()
	defer b.appending.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	size, err := b.catalog.streams.Size(b.id.String())
	if err != nil {
		return err
	}
	if shortened := size < b.progress.Offset; b.destroyed || (behind != nil && !shortened) {
		return fault.Damaged.Errorf("the index has no whole copy of it")
	}
	b.generation = b.catalog.Generation()
	facts, err := b.groupLocked(nil)
	if err == nil {
		err = b.replaceLocked(facts)
	}
	if err != nil {
		b.generation = 0
	}
	return err
}

func (b *Book) replaceLocked(facts []Entry) error {
	streams, name := b.catalog.streams, b.id.String()
	dir, err := streams.Sub(workshop)
	if err != nil {
		return err
	}
	defer func() { _, _ = dir.Remove(name), streams.Remove(workshop) }() // The next rewrite would do without.
	if err := dir.Remove(name); err != nil {
		return err
	}
	t, log := b.newTally(b.progress), b.logIn(dir)
	batches := slices.Collect(slices.Chunk(facts, records.MaxRecord/MaxFact/2))
	// The empty record keeps the count of a stream that has no facts.
	for _, batch := range append(batches, nil) {
		t.records++
		encoded, err := Marshal(record{Number: t.records, Changes: batch})
		if err == nil {
			err = log.Append(encoded)
		}
		if err != nil {
			return errors.Join(err, log.Close())
		}
	}
	if err := errors.Join(log.Sync(), log.Close(), b.log.Close()); err != nil {
		return err
	}
	if err := streams.Rename(path.Join(workshop, name), name); err != nil {
		return err
	}
	t.offset, b.log = log.Committed(), b.logIn(streams)
	if err := errors.Join(streams.Sync(), b.indexLocked(t, nil)); err != nil {
		return err
	}
	b.generation = 0 // Catching up finds the new file's end.
	return nil
}
