package disk

import (
	"errors"
	"os"
	"syscall"
)

// sector is an alignment that every disk accepts.
const sector = 4096

// The disk fills one huge page in one piece instead of hundreds.
var uncachedBuffers = Buffers{Size: hugePage}

// ViewUncached passes a long range straight from the disk to visit, which must not keep
// it. That saves a copy and the pages to hold it. Some filesystems refuse.
func (d Dir) ViewUncached(name string, offset int64, length int, visit func([]byte) error) error {
	skip := int(offset % sector)
	whole := (skip + length + sector - 1) / sector * sector
	if whole > hugePage {
		return errors.ErrUnsupported
	}
	buffer := uncachedBuffers.Take()
	defer uncachedBuffers.Put(buffer)
	file, err := d.open(name, os.O_RDONLY|syscall.O_DIRECT)
	if err != nil {
		return err
	}
	defer file.Close()
	// The file may end within the last sector.
	if read, err := file.ReadAt(buffer.Bytes[:whole], offset-int64(skip)); read < skip+length {
		return err
	}
	return visit(buffer.Bytes[skip:][:length])
}
