package fill

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// maxZstdWindow is what zstd --long uses.
const maxZstdWindow = 128 << 20

// Tar unpacks an archive, plain or compressed with gzip or zstd, into a directory.
func Tar(volume *store.Volume, at string, archive io.Reader) error {
	stream, err := decompress(bufio.NewReader(archive))
	if err != nil {
		return unreadable(err)
	}
	defer stream.Close()
	if _, err := volume.MkdirAll(at); err != nil {
		return err
	}
	source := &watched{Reader: stream}
	f, entries := newFiller(volume, at), tar.NewReader(source)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return unreadable(err)
		}
		if header.Typeflag == tar.TypeXGlobalHeader {
			continue // git archive notes its commit here.
		}
		if err := f.add(header, entries); errors.Is(err, io.ErrUnexpectedEOF) {
			return unreadable(err)
		} else if err != nil {
			return err
		}
	}
	// The tar reader accepts an archive that is cut between entries, and checksums come last.
	if source.starved {
		return unreadable(io.ErrUnexpectedEOF)
	}
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return unreadable(err)
	}
	return f.finish()
}

func unreadable(err error) error {
	return fault.Usage.Errorf("it is not a whole tar archive, plain or compressed with gzip or zstd: %w", err)
}

func decompress(in *bufio.Reader) (io.ReadCloser, error) {
	magic, _ := in.Peek(4) // The tar reader reports what is too short.
	switch {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		return gzip.NewReader(in)
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		decoder, err := zstd.NewReader(in, zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(in), nil
}

// watched notes a read past the end, which an archive with its closing blocks never causes.
type watched struct {
	io.Reader
	starved bool
}

func (w *watched) Read(out []byte) (int, error) {
	n, err := w.Reader.Read(out)
	w.starved = w.starved || (n == 0 && errors.Is(err, io.EOF))
	return n, err
}
