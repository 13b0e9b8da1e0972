package cas

import (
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
	writebackBytes = 2 << 20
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
}

// Writer adds blobs under one owner's key. They can be read at once, and are
// durable after Commit. It has its pack to itself, so a failure touches no other Writer.
type Writer struct {
	store *Store
	key   *keys.Key

	mu      sync.Mutex
	pack    *pack
	pending map[blobID]Ref // in pack, and not yet indexed
	written int64
	failure error
}

// NewWriter returns a Writer, which must end with Commit or Abandon.
func (s *Store) NewWriter(key *keys.Key) *Writer {
	return &Writer{store: s, key: key, pending: map[blobID]Ref{}}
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
	ref, found := w.pending[id]
	w.mu.Unlock()
	if found {
		return ref, nil
	}
	entry := buffers.Get().(*[]byte)
	defer buffers.Put(entry)
	if thrifty {
		// Unless the stored copy verifies, a new one is the safe outcome. It also heals what refers to the old.
		if ref, found, _ := w.store.locate(w.key, id); found && w.store.load(w.key, ref, entry) == nil {
			return ref, nil
		}
	}
	*entry = encodeEntry((*entry)[:0], w.key, id, blob, thrifty && mayCompress(blob))

	w.mu.Lock()
	defer w.mu.Unlock()
	if ref, found = w.pending[id]; !found && w.failure == nil {
		ref, w.failure = w.appendLocked(id, *entry)
	}
	return ref, w.failure
}

func (w *Writer) appendLocked(id blobID, entry []byte) (Ref, error) {
	if w.pack == nil {
		var err error
		if w.pack, err = w.store.takePack(w.key.Owner); err != nil {
			return Ref{}, err
		}
	}
	p := w.pack
	if _, err := p.file.WriteAt(entry, p.size); err != nil {
		return Ref{}, err
	}
	ref := Ref{Name{w.key.Owner, id}, location{p.id, uint32(p.size) + uint32(entryHeaderSize), uint32(len(entry) - entryHeaderSize)}}
	w.pending[id] = ref
	p.size += int64(len(entry))
	w.written += int64(len(entry))
	w.store.stored.Add(int64(len(entry)))
	if p.size >= packBytes {
		return ref, w.commitLocked()
	}
	if p.size-p.started >= writebackBytes {
		p.file.Advise(disk.WillSync, p.started, p.size-p.started)
		p.started = p.size
	}
	return ref, nil
}

// Commit makes every blob that Put returned durable. The Writer can go on afterwards.
func (w *Writer) Commit() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.failure == nil {
		w.failure = w.commitLocked()
	}
	w.dropPackLocked()
	return w.failure
}

func (w *Writer) commitLocked() error {
	p := w.pack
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
	if p.synced == 0 {
		if err := w.store.dir.Sync(); err != nil {
			return err
		}
	}
	entries := make([]catalog.Entry, 0, len(w.pending)+1)
	for _, ref := range w.pending {
		entries = append(entries, blobEntry(ref))
	}
	w.store.indexLater(w.key, append(entries, packEntry(w.key.Owner, p.id, p.size)))
	w.dropPackLocked()
	if p.size < packBytes {
		p.file, p.started, p.synced = nil, p.size, p.size
		w.store.mu.Lock()
		defer w.store.mu.Unlock()
		w.store.unfilled[w.key.Owner] = append(w.store.unfilled[w.key.Owner], p)
	}
	return nil
}

// Abandon gives up the blobs added since the last Commit.
func (w *Writer) Abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dropPackLocked()
}

func (w *Writer) dropPackLocked() {
	if w.pack != nil {
		_ = w.pack.file.Close() // Sync is what reports a lost write.
		w.pack = nil
	}
	clear(w.pending)
}

func (s *Store) takePack(owner keys.Owner) (p *pack, err error) {
	s.mu.Lock()
	if unfilled := s.unfilled[owner]; len(unfilled) > 0 {
		p, s.unfilled[owner] = unfilled[len(unfilled)-1], unfilled[:len(unfilled)-1]
	}
	s.mu.Unlock()
	if p != nil {
		if p.file, err = s.dir.Open(packName(owner, p.id)); err != nil {
			return nil, err
		}
		return p, nil
	}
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
