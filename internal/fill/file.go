package fill

import (
	"archive/tar"
	"io"
	"time"

	"github.com/loamfs/loam/store"
)

// File writes one file from a stream.
func File(volume *store.Volume, at string, content io.Reader, mode uint32) error {
	return newFiller(volume, at).add(&tar.Header{Typeflag: tar.TypeReg, Mode: int64(mode), ModTime: time.Now()}, content)
}
