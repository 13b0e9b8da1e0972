package catalog

import (
	"errors"
	"strings"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
)

const (
	// factOverhead is about what a fact takes in a record besides its value.
	factOverhead = factKeySize + 6
	// Less waste than a block of the disk, or than this share of the whole, is not worth a copy.
	minStreamWaste = 4096
	wasteShare     = 8
)

// Waste estimates what Compact would free. It is zero where that would not be worth while.
func (f Facts) Waste() int64 {
	waste := f.bytes
	for fact := range f.All() {
		waste -= int64(factOverhead + len(fact.Value))
	}
	if waste < max(minStreamWaste, f.bytes/wasteShare) {
		return 0
	}
	return waste
}

// Compact replaces the stream with one that has only its present facts, and no trace of those
// that were deleted. It returns the bytes that this frees. With too little room it does nothing.
func (b *Book) Compact() (freed int64, err error) {
	if b.catalog.Remote != nil {
		return 0, errors.New("a stream's place in the bucket depends on its records")
	}
	defer b.exclude()()
	var facts []Entry
	var was progress
	err = b.reading(func() (err error) {
		was = b.progress
		facts, err = b.groupLocked(nil)
		return err
	})
	if err != nil || was.Records == 0 {
		return 0, err
	}
	needed := int64(maxFact) // Deletions must still find room.
	for _, fact := range facts {
		needed += int64(factOverhead + len(fact.Value))
	}
	if b.catalog.streams.Room() < needed {
		return 0, nil
	}
	size, err := b.replace(was, facts)
	if err != nil {
		return 0, err
	}
	return was.Offset - size, nil
}

// Rewrite replaces a damaged stream with the index's copy of its facts. It fails,
// and changes nothing, unless that copy is whole and has the stream's last record.
func (b *Book) Rewrite() error {
	if b.catalog.Remote != nil {
		return fault.Damaged.Errorf("the index cannot tell which of its records the bucket has")
	}
	defer b.exclude()()
	was, facts, err := b.salvage(b.reading(func() error { return nil }))
	if err == nil {
		_, err = b.replace(was, facts)
	}
	return err
}

// salvage returns the index's copy, given why the index could not catch up, if it could not.
func (b *Book) salvage(behind error) (progress, []Entry, error) {
	b.appending.Lock()
	defer b.appending.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	size, err := b.catalog.streams.Size(b.id.String())
	if err != nil {
		return progress{}, nil, err
	}
	if shortened := size < b.progress.Offset; b.destroyed || (behind != nil && !shortened) {
		return progress{}, nil, fault.Damaged.Errorf("the index has no whole copy of it")
	}
	b.generation = b.catalog.Generation()
	facts, err := b.groupLocked(nil)
	b.generation = 0
	return b.progress, facts, err
}

// exclude waits for those who read the stream's file or change it, and keeps others from that.
func (b *Book) exclude() (end func()) {
	b.replacing.Lock()
	b.updating.Lock()
	return func() {
		b.updating.Unlock()
		b.replacing.Unlock()
	}
}

// replace writes the stream anew, while reads go on. Its records are numbered on from the old ones.
func (b *Book) replace(was progress, facts []Entry) (size int64, err error) {
	t := b.newTally(was)
	var encoded [][]byte
	for _, batch := range inBatches(facts) {
		t.records++
		one, err := Marshal(record{Number: t.records, Changes: batch})
		if err != nil {
			return 0, err
		}
		encoded = append(encoded, one)
	}
	for _, fact := range facts {
		if _, recent := was.Recent[tokenOf(fact.Key)]; recent {
			t.last = append(t.last, fact)
		}
	}
	b.appending.Lock()
	defer b.appending.Unlock()
	t.offset, err = b.log.Replace(encoded)
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		_ = b.indexLocked(t, nil) // Or else the next use reads the new file.
	}
	b.log, b.generation = b.logIn(b.catalog.streams), 0 // Catching up finds the file's end.
	return t.offset, err
}

// inBatches starts with an empty one, which is quick to read, and keeps the count of a stream that has no facts.
func inBatches(facts []Entry) [][]Entry {
	batches, bytes := [][]Entry{nil}, maxFact
	for _, fact := range facts {
		if bytes >= maxFact {
			batches, bytes = append(batches, nil), 0
		}
		last := &batches[len(batches)-1]
		*last, bytes = append(*last, fact), bytes+factOverhead+len(fact.Value)
	}
	return batches
}

// forgetReplacedLocked empties the book's part of the index, if that is from before the stream
// was written anew. Its offset could otherwise pass for the new file's end, or for a torn tail.
func (b *Book) forgetReplacedLocked() error {
	encoded, err := b.log.First()
	var first record
	if encoded == nil || Unmarshal(encoded, &first) != nil || first.Number <= b.progress.Records {
		return err
	}
	b.progress = progress{}
	return b.unindexLocked()
}

// removeUnfinished deletes the streams that a crash kept from taking their places.
func removeUnfinished(streams disk.Dir) error {
	names, err := streams.Names()
	for _, name := range names {
		if strings.HasSuffix(name, disk.TemporarySuffix) {
			err = errors.Join(err, streams.Remove(name))
		}
	}
	return err
}
