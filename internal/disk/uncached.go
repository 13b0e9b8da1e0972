package disk

import (
	"errors"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// sector is an alignment that every disk accepts.
	sector = 4096
	// A buffer is one huge page, which the disk fills in one piece instead of hundreds.
	hugePage = 2 << 20
)

type hugeBuffer struct{ bytes []byte }

var hugeBuffers sync.Pool

func takeHugeBuffer() (*hugeBuffer, error) {
	if buffer, ok := hugeBuffers.Get().(*hugeBuffer); ok {
		return buffer, nil
	}
	memory, err := unix.Mmap(-1, 0, hugePage, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, err
	}
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE) // Small pages are only slower.
	buffer := &hugeBuffer{memory}
	runtime.AddCleanup(buffer, func(memory []byte) { _ = unix.Munmap(memory) }, memory)
	return buffer, nil
}

// ViewUncached passes a long range straight from the disk to visit, which must not keep
// it. That saves a copy and the pages to hold it. Some filesystems refuse.
func (d Dir) ViewUncached(name string, offset int64, length int, visit func([]byte) error) error {
	skip := int(offset % sector)
	whole := (skip + length + sector - 1) / sector * sector
	if whole > hugePage {
		return errors.ErrUnsupported
	}
	buffer, err := takeHugeBuffer()
	if err != nil {
		return err
	}
	defer hugeBuffers.Put(buffer)
	file, err := d.open(name, os.O_RDONLY|syscall.O_DIRECT)
	if err != nil {
		return err
	}
	defer file.Close()
	// The file may end within the last sector.
	if read, err := file.ReadAt(buffer.bytes[:whole], offset-int64(skip)); read < skip+length {
		return err
	}
	return visit(buffer.bytes[skip:][:length])
}
