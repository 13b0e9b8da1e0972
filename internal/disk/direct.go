package disk

import (
	"io"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

const directAlignment = 4096

// ReadDirect reads a range of a file past the kernel's cache, which saves a copy
// of data that is read once. The result lies in buffer. Not every filesystem allows it.
func (d Dir) ReadDirect(name string, buffer *[]byte, offset int64, length int) ([]byte, error) {
	fd, err := unix.Open(d.Path(name), unix.O_RDONLY|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd) //nolint:errcheck // It is only read.
	skip := int(offset % directAlignment)
	whole := (skip + length + directAlignment - 1) &^ (directAlignment - 1)
	*buffer = slices.Grow((*buffer)[:0], whole+directAlignment)
	start := int(-uintptr(unsafe.Pointer(unsafe.SliceData(*buffer))) % directAlignment)
	aligned := (*buffer)[start : start+whole]
	read, err := unix.Pread(fd, aligned, offset-int64(skip))
	if err == nil && read < skip+length {
		err = io.EOF
	}
	return aligned[skip : skip+length], err
}
