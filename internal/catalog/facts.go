package catalog

import (
	"errors"
	"io/fs"
	"iter"
	"strings"

	"github.com/loamfs/loam/internal/keys"
)

// Fact is a fact as its stream has it.
type Fact struct {
	Value []byte
	key   string
}

// Facts is what a stream holds.
type Facts struct {
	owner *keys.Key
	bytes int64 // of the records
	// later has the changes that came while the stream was read. Its deletions may yet fail.
	values, later map[string][]byte
}

// Facts reads the stream itself, and trusts nothing in the index. Updates go on
// meanwhile: it returns every fact as of the call, and maybe newer ones too.
func (b *Book) Facts() (Facts, error) {
	b.replacing.RLock()
	defer b.replacing.RUnlock()
	var indexed progress
	b.updating.Lock()
	err := errors.Join(b.settleLocked(), b.reading(func() error { indexed = b.progress; return nil }))
	b.updating.Unlock()
	if err != nil {
		return Facts{}, err
	}
	t, facts := b.newTally(progress{}), Facts{owner: b.owner, bytes: indexed.Offset}
	err = b.logIn(b.catalog.streams).Verify(func(encoded []byte, next int64) error {
		if next > indexed.Offset && facts.later == nil {
			facts.values, facts.later = t.values, map[string][]byte{}
			t.values = facts.later
		}
		return t.add(encoded, next)
	})
	if facts.later == nil {
		facts.values = t.values
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.destroyed {
		return Facts{owner: b.owner}, nil
	}
	if err == nil && t.records < indexed.Records {
		err = t.damaged()
	}
	return facts, err
}

// settleLocked makes sure that a record that failed, and was taken back, cannot return after a power cut.
func (b *Book) settleLocked() error {
	if _, doubtful := b.catalog.doubtful.Load(b.id); doubtful {
		if err := b.catalog.streams.SyncFile(b.id.String()); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		b.catalog.doubtful.Delete(b.id)
	}
	return nil
}

// All returns every fact.
func (f Facts) All() iter.Seq[Fact] { return f.under("") }

// Group returns the facts of a group.
func (f Facts) Group(table, group string) iter.Seq[Fact] {
	prefix := f.owner.Blind(table, group)
	return f.under(string(prefix[:]))
}

func (f Facts) under(prefix string) iter.Seq[Fact] {
	return func(yield func(Fact) bool) {
		for _, values := range []map[string][]byte{f.values, f.later} {
			for key, value := range values {
				if value != nil && strings.HasPrefix(key, prefix) && !yield(Fact{value, key}) {
					return
				}
			}
		}
	}
}

// Deleted reports whether the stream has the record of a fact's deletion.
func (f Facts) Deleted(table, group, key string) bool {
	value, known := f.values[string(factKey(f.owner, table, group, key))]
	return known && value == nil
}
