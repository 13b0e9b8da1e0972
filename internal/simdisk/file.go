package simdisk

import (
	"bytes"
	"io"
	"os"
	"time"

	"github.com/loamfs/loam/internal/disk"
)

// sector is the most that is written whole or not at all.
const sector = 512

type file struct {
	cached, synced []byte
	unsynced       []write
	modified       time.Time
}

// write with no data is a truncation.
type write struct {
	offset int
	data   []byte
}

func resized(content []byte, size int) []byte {
	return append(content, make([]byte, max(0, size-len(content)))...)[:size]
}

func (w write) apply(content []byte) []byte {
	if w.data == nil {
		return resized(content, w.offset)
	}
	content = resized(content, max(len(content), w.offset+len(w.data)))
	copy(content[w.offset:], w.data)
	return content
}

func (f *file) change(w write) {
	f.cached, f.unsynced, f.modified = w.apply(f.cached), append(f.unsynced, w), time.Now()
}

// flush gives each sector of the unsynced writes a chance to reach the disk, and forgets them.
func (f *file) flush(d *Disk, luck float64) {
	for _, w := range f.unsynced {
		for {
			length := min(len(w.data), sector-w.offset%sector)
			if d.random.Float64() < luck {
				f.synced = write{w.offset, w.data[:length]}.apply(f.synced)
			}
			if length == len(w.data) {
				break
			}
			w = write{w.offset + length, w.data[length:]}
		}
	}
	f.unsynced = nil
}

func (f *file) afterCut(d *Disk) *file {
	f.flush(d, d.luck())
	if d.random.IntN(4) == 0 { // The size can reach the disk without the bytes.
		f.synced = resized(f.synced, max(len(f.synced), len(f.cached)))
	}
	return &file{cached: bytes.Clone(f.synced), synced: bytes.Clone(f.synced), modified: f.modified}
}

type handle struct {
	disk   *Disk
	path   string
	file   *file
	closed bool
}

func (h *handle) call(op string, work func(failing bool)) error {
	return h.disk.call(op, h.path, func(failing bool) error {
		if h.closed {
			return os.ErrClosed
		}
		work(failing)
		return nil
	})
}

func (h *handle) ReadAt(out []byte, offset int64) (read int, err error) {
	err = h.call("read", func(failing bool) {
		if !failing {
			read = copy(out, h.file.cached[min(int(offset), len(h.file.cached)):])
		}
	})
	if err == nil && read < len(out) {
		err = io.EOF
	}
	return read, err
}

func (h *handle) WriteAt(data []byte, offset int64) (written int, err error) {
	err = h.call("write", func(failing bool) {
		if written = len(data); failing && written > 0 {
			written = h.disk.random.IntN(written)
		}
		if written > 0 {
			h.file.change(write{int(offset), bytes.Clone(data[:written])})
		}
	})
	return written, err
}

func (h *handle) Truncate(size int64) error {
	return h.call("truncate", func(failing bool) {
		if !failing {
			h.file.change(write{offset: int(size)})
		}
	})
}

// Sync that fails forgets what it could not write, as Linux does: reads still
// see those bytes, and the next Sync succeeds without them.
func (h *handle) Sync() error {
	return h.call("sync", func(failing bool) {
		switch {
		case !failing:
			h.file.flush(h.disk, 1)
		case !h.disk.stopped:
			h.file.flush(h.disk, h.disk.luck())
		}
	})
}

func (h *handle) Map(int64) (mapping disk.Mapping, err error) {
	err = h.call("map", func(bool) { mapping = &handle{disk: h.disk, path: h.path, file: h.file} })
	return mapping, err
}

func (h *handle) Advise(disk.Advice, int64, int64) {}

func (h *handle) Close() error {
	h.disk.mu.Lock()
	defer h.disk.mu.Unlock()
	h.closed = true
	return nil
}
