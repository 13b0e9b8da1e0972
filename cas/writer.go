package cas

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"sync"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
)

const (
	packBytes      = 32 << 20
	writebackBytes = 1 << 20
	// bulkBytes from one Writer are a large file, which the kernel has cached through the mount already.
	bulkBytes = 12 << 20
)

// Parallelism is how many calls of Put are worth making at once.
var Parallelism = min(runtime.NumCPU(), 8)

// pack is a file that grows across commits, so that a small snapshot costs one
// sync and no new file. A pack of an earlier run may end torn, and never grows.
type pack struct {
	id   packID
	file *disk.File // nil while no Writer holds the pack
	size int64
	// started is how much of the pack is durable or on its way to the disk.
	started int64
	synced  int64
	padding disk.Padding
	pending map[blobID]Ref // not yet synced
}

// Writer adds blobs under one owner's key. They can be read at once, and are
// durable after Commit. It has its packs to itself, so a failure touches no other Writer.
type Writer struct {
	store *Store
	key   *keys.Key

	mu      sync.Mutex
	pack    *pack
	filled  *pack  // on its way to the disk while the next one fills
	release func() // ends the hold that lasts until Commit or Abandon
	written int64
	failure error
}

// NewWriter returns a Writer, which must end with Commit or Abandon. Until then it is a Hold.
func (s *Store) NewWriter(key *keys.Key) *Writer {
	return &Writer{store: s, key: key, release: s.Hold()}
}

// Put stores a blob unless the owner has it. Only its first hashed bytes name
// it, so that location hints can follow them. It is safe for concurrent use.
func (w *Writer) Put(blob []byte, hashed int) (Ref, error) { return w.put(blob, hashed, true) }

// PutQuickly is Put without compression or deduplication, for a few small blobs that a caller is waiting for.
func (w *Writer) PutQuickly(blob []byte, hashed int) (Ref, error) { return w.put(blob, hashed, false) }

func (w *Writer) put(blob []byte, hashed int, thrifty bool) (Ref, error) {
	if len(blob) > maxBlob {
		return Ref{}, fmt.Errorf("a blob of %d bytes is over the limit of %d", len(blob), maxBlob)
	}
	id := blobID(w.key.Hash(blob[:hashed]))
	w.mu.Lock()
	ref, found := w.pendingLocked(id)
	w.mu.Unlock()
	if found {
		return ref, nil
	}
	entry := buffers.Get().(*[]byte)
	defer buffers.Put(entry)
	if thrifty {
		if ref, found := w.store.findCopy(w.key, id); found && w.isCopy(ref, blob, hashed, entry) {
			return ref, nil
		}
	}
	*entry = encodeEntry((*entry)[:0], w.key, id, blob, thrifty && mayCompress(blob))
	return w.add(id, *entry)
}

// isCopy verifies a stored blob. If it fails, a new copy also heals what refers to the old.
func (w *Writer) isCopy(ref Ref, blob []byte, hashed int, scratch *[]byte) bool {
	if hashed < len(blob) {
		// Other hints may lead to collected packs, and to blobs that the index will learn of only at Commit.
		return w.store.load(w.key, ref, scratch) == nil && bytes.Equal(*scratch, blob)
	}
	return w.store.readPack(ref, resize(scratch, int(ref.hint.length))) == nil && authentic(w.key, ref.id, *scratch)
}

func (w *Writer) pendingLocked(id blobID) (Ref, bool) {
	if w.release == nil {
		w.release = w.store.Hold()
	}
	for _, p := range [...]*pack{w.pack, w.filled} {
		if p != nil && !p.pending[id].IsZero() {
			return p.pending[id], true
		}
	}
	return Ref{}, false
}

// add appends an encoded entry.
func (w *Writer) add(id blobID, entry []byte) (Ref, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	ref, found := w.pendingLocked(id)
	if !found && w.failure == nil {
		ref, w.failure = w.appendLocked(id, entry)
	}
	return ref, w.failure
}

func (w *Writer) appendLocked(id blobID, entry []byte) (ref Ref, err error) {
	if w.key.Erased() {
		return ref, keys.ErrErased
	}
	if w.pack == nil {
		if w.pack, err = w.takePack(); err != nil {
			return ref, err
		}
	}
	p := w.pack
	if _, err := p.file.WriteAt(entry, p.size); err != nil {
		return ref, err
	}
	ref = Ref{Name{w.key.Owner, id}, location{p.id, uint32(p.size) + uint32(entryHeaderSize), uint32(len(entry) - entryHeaderSize)}}
	p.pending[id] = ref
	p.size += int64(len(entry))
	w.written += int64(len(entry))
	w.store.stored.Add(int64(len(entry)))
	if p.size-p.started >= writebackBytes || p.size >= packBytes {
		p.file.Advise(disk.WillSync, p.started, p.size-p.started)
		p.started = p.size
	}
	if p.size >= packBytes {
		if err = w.syncLocked(w.filled); err == nil {
			w.filled, w.pack = p, nil
		}
	}
	return ref, err
}

// Commit makes every blob that Put returned durable. The Writer can go on afterwards.
func (w *Writer) Commit() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settleLocked(&w.filled)
	w.settleLocked(&w.pack)
	w.abandonLocked()
	return w.failure
}

// letGo commits the blobs in one pack, if the Writer still has that.
func (w *Writer) letGo(id packID) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, p := range [...]**pack{&w.filled, &w.pack} {
		if *p != nil && (*p).id == id {
			w.settleLocked(p)
			return w.failure
		}
	}
	return nil
}

func (w *Writer) settleLocked(p **pack) {
	if w.failure == nil {
		if w.failure = w.syncLocked(*p); w.failure == nil {
			*p = nil
		}
	}
}

// syncLocked makes a pack durable, and on success lets go of it.
func (w *Writer) syncLocked(p *pack) error {
	if p == nil {
		return nil
	}
	if p.size < packBytes {
		p.padding.Extend(p.file, p.synced, p.size)
	} else {
		p.padding.Trim(p.file, p.size)
	}
	if err := p.file.Sync(); err != nil {
		return err
	}
	if w.written >= bulkBytes {
		p.file.Advise(disk.WontRead, 0, p.size)
	}
	s := w.store
	if p.synced == 0 {
		if err := s.dir.Sync(); err != nil {
			return err
		}
	}
	entries := make([]catalog.Entry, 0, len(p.pending)+1)
	for _, ref := range p.pending {
		entries = append(entries, blobEntry(ref))
	}
	_ = p.file.Close() // Sync is what reports a lost write.
	p.file, p.pending, p.started, p.synced = nil, nil, p.size, p.size
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.packs[p.id]
	state.size, state.writer = p.size, nil
	s.indexLater(w.key, append(entries, packEntry(w.key.Owner, p.id, p.size)))
	if p.size < packBytes && !state.finished {
		s.unfilled[w.key.Owner] = append(s.unfilled[w.key.Owner], p)
	}
	if s.remote != nil {
		s.noteCommittedLocked(p)
	}
	return nil
}

// Abandon gives up the blobs that are not yet durable, and their space.
func (w *Writer) Abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.abandonLocked()
}

func (w *Writer) abandonLocked() {
	for _, p := range [...]*pack{w.filled, w.pack} {
		if p == nil {
			continue
		}
		// Whatever stays is a torn tail, or a pack that the next collection drops.
		_, _ = p.file.Truncate(p.synced), p.file.Close()
		s := w.store
		s.stored.Add(p.synced - p.size)
		s.mu.Lock()
		s.packs[p.id].writer = nil
		s.mu.Unlock()
		if p.synced == 0 {
			_ = s.remove(p.id)
		}
	}
	if w.release != nil {
		w.release()
	}
	w.filled, w.pack, w.release = nil, nil, nil
}

func (w *Writer) takePack() (p *pack, err error) {
	s, owner := w.store, w.key.Owner
	s.mu.Lock()
	if unfilled := s.unfilled[owner]; len(unfilled) > 0 {
		p, s.unfilled[owner] = unfilled[len(unfilled)-1], unfilled[:len(unfilled)-1]
		s.packs[p.id].used, s.packs[p.id].writer = s.holds.now(), w
	}
	s.mu.Unlock()
	if p != nil {
		p.file, err = s.dir.Open(packName(owner, p.id))
	} else if p, err = s.createPack(owner); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.synced == 0 {
		s.packs[p.id] = &packState{owner: owner, writer: w}
	}
	if err != nil {
		s.packs[p.id].writer = nil
		return nil, err
	}
	s.packs[p.id].used, p.pending = s.holds.now(), map[blobID]Ref{}
	return p, nil
}

func (s *Store) createPack(owner keys.Owner) (p *pack, err error) {
	p = &pack{size: disk.HeaderSize}
	rand.Read(p.id[:])
	name := packName(owner, p.id)
	if p.file, err = s.dir.Create(name); err != nil {
		return nil, err
	}
	if _, err := p.file.WriteAt(packFormat.Header(), 0); err != nil {
		return nil, errors.Join(err, p.file.Close(), s.dir.Remove(name))
	}
	s.stored.Add(p.size)
	return p, nil
}
