package cas

// shared stands for the holder of a blob that has several.
const shared = -1

// Tally finds what each of many holders needs, and what it alone needs. It keeps one set of
// counted references, and moves that from holder to holder: Add the next one's roots, Drop the
// previous one's, and call Next. So a holder costs only its difference from the one before.
type Tally struct {
	store  *Store
	blobs  map[shortID]tallied
	bytes  int64 // of the blobs that have references now
	shares []Share
}

type tallied struct {
	references, bytes uint32
	holder            int32 // the one that first needed it, or shared
}

// Share is the bytes that a holder's blobs take in packs.
type Share struct{ Needed, Alone int64 }

// NewTally returns an empty tally.
func (s *Store) NewTally() *Tally { return &Tally{store: s, blobs: map[shortID]tallied{}} }

// Add counts a reference. It reports whether that is the only one, so that the blob's own must be added too.
func (t *Tally) Add(ref Ref) bool {
	blob, known := t.blobs[ref.id.short()]
	if !known {
		// A blob that gc has moved may have been compressed since the hint was written.
		blob = tallied{bytes: uint32(entryHeaderSize) + t.store.follow(ref).hint.length, holder: t.current()}
		if t.store.remote != nil {
			blob.bytes += uint32(indexEntrySize)
		}
	} else if blob.references == 0 {
		blob.holder = shared
	}
	if blob.references++; blob.references == 1 {
		t.bytes += int64(blob.bytes)
	}
	t.blobs[ref.id.short()] = blob
	return blob.references == 1
}

// Drop reverses an Add of the previous holder. It reports whether no reference is left, so that the blob's own must be dropped too.
func (t *Tally) Drop(ref Ref) bool {
	blob := t.blobs[ref.id.short()]
	if blob.references--; blob.references == 0 {
		t.bytes -= int64(blob.bytes)
		if blob.holder != t.current()-1 {
			blob.holder = shared
		}
	}
	t.blobs[ref.id.short()] = blob
	return blob.references == 0
}

func (t *Tally) current() int32 { return int32(len(t.shares)) }

// Next ends a holder.
func (t *Tally) Next() { t.shares = append(t.shares, Share{Needed: t.bytes}) }

// Finish returns the share of each holder, in order.
func (t *Tally) Finish() []Share {
	for _, blob := range t.blobs {
		if blob.holder != shared && (blob.references == 0 || blob.holder == t.current()-1) {
			t.shares[blob.holder].Alone += int64(blob.bytes)
		}
	}
	return t.shares
}
