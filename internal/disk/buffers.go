package disk

import (
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

const hugePage = 2 << 20

// Buffers is a pool for bulk transfers. They lie outside the heap, in huge pages, which take far fewer faults.
type Buffers struct {
	// Size should be whole huge pages, which makes the kernel align them.
	Size int
	idle sync.Pool
}

// Buffer owns its Bytes, which must not be used after Put.
type Buffer struct{ Bytes []byte }

// Take returns a buffer with any content.
func (b *Buffers) Take() *Buffer {
	if buffer, ok := b.idle.Get().(*Buffer); ok {
		return buffer
	}
	memory, err := unix.Mmap(-1, 0, b.Size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return &Buffer{make([]byte, b.Size)}
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // Small pages are only slower.
	buffer := &Buffer{memory}
	runtime.AddCleanup(buffer, func(memory []byte) { _ = unix.Munmap(memory) }, memory)
	return buffer
}

// Put gives a buffer back.
func (b *Buffers) Put(buffer *Buffer) { b.idle.Put(buffer) }
