package archive

import (
	"archive/tar"
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"net/url"
	"strings"
	"syscall"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

const (
	blockSize   = 512
	bufferBytes = 256 << 10
	// maxHeaders bounds all that describes one entry, and maxPadding what follows the last.
	maxHeaders = 4 << 20
	maxPadding = 16 << 20

	gnuXattr = "SCHILY.xattr."
	bsdXattr = "LIBARCHIVE.xattr."
	// A socket has no type in tar. It travels as a FIFO with this record.
	socketRecord = "LOAM.socket"

	typeGNUDirectory = 'D'
	typeGNULabel     = 'V'
)

var fileTypes = map[byte]uint32{
	tar.TypeReg: syscall.S_IFREG, tar.TypeGNUSparse: syscall.S_IFREG, tar.TypeCont: syscall.S_IFREG,
	tar.TypeDir: syscall.S_IFDIR, typeGNUDirectory: syscall.S_IFDIR, tar.TypeSymlink: syscall.S_IFLNK,
	tar.TypeFifo: syscall.S_IFIFO, tar.TypeChar: syscall.S_IFCHR, tar.TypeBlock: syscall.S_IFBLK,
}

// FromTar reads an archive, plain or compressed with gzip or zstd. It fails unless the archive is whole.
func FromTar(archive io.Reader) Source {
	return func(visit func(*Entry) error) error {
		in := bufio.NewReaderSize(archive, bufferBytes)
		plain, err := decompress(in)
		if err != nil {
			return unreadable(err)
		}
		err = (&reader{in: plain}).each(visit)
		_ = plain.Close() // Reading it has told any failure.
		if err != nil {
			return err
		}
		return onlyPadding(in) // A decompressor stops at the end of its own stream.
	}
}

func unreadable(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return fault.Usage.Errorf("it is not a whole tar archive (%w); give one that is plain, or compressed with gzip or zstd", err)
}

// reader leaves headers to archive/tar and reads content itself, because that
// package would spell out every hole, and keeps the map of a sparse file to itself.
type reader struct {
	in      io.Reader
	headers []byte // Of the current entry.
	left    int64  // Of its content.
}

type readFunc func([]byte) (int, error)

func (f readFunc) Read(p []byte) (int, error) { return f(p) }

func (r *reader) readHeaders(p []byte) (int, error) {
	if len(r.headers) > maxHeaders {
		return 0, tar.ErrFieldTooLong
	}
	n, err := r.in.Read(p)
	r.headers = append(r.headers, p[:n]...)
	return n, err
}

func (r *reader) readContent(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n, err := io.ReadFull(r.in, p[:min(int64(len(p)), r.left)])
	if r.left -= int64(n); err != nil {
		return n, unreadable(err)
	}
	return n, nil
}

func (r *reader) each(visit func(*Entry) error) error {
	for {
		r.headers, r.left = r.headers[:0], 0
		header, err := tar.NewReader(readFunc(r.readHeaders)).Next()
		if errors.Is(err, io.EOF) {
			return r.end()
		} else if err != nil {
			return unreadable(err)
		}
		e, err := r.entry(header)
		padding := pad(int64(len(r.headers)) + r.left)
		if err == nil && e != nil {
			err = visit(e)
		}
		if err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, r.in, r.left+padding); err != nil {
			return unreadable(err)
		}
	}
}

func pad(length int64) int64 { return -length & (blockSize - 1) }

// end insists on the closing blocks, which archive/tar does without, and reads on to the compressor's checksum.
func (r *reader) end() error {
	if !bytes.Equal(r.headers, zeros[:]) {
		return unreadable(io.ErrUnexpectedEOF)
	}
	return onlyPadding(r.in)
}

func onlyPadding(in io.Reader) error {
	block := make([]byte, len(zeros))
	for padding := 0; padding < maxPadding; {
		n, err := in.Read(block)
		switch padding += n; {
		case !bytes.Equal(block[:n], zeros[:n]):
			padding = maxPadding
		case errors.Is(err, io.EOF), errors.Is(err, zstd.ErrMagicMismatch):
			return nil
		case err != nil:
			return unreadable(err)
		}
	}
	return fault.Usage.Errorf("more follows the end of the archive, and would be lost; import archives one at a time")
}

// entry returns nil for a header that is no file, such as the commit that git archive notes.
func (r *reader) entry(h *tar.Header) (e *Entry, err error) {
	if h.Typeflag == tar.TypeXGlobalHeader || h.Typeflag == typeGNULabel {
		return nil, nil
	}
	fileType, known := fileTypes[h.Typeflag]
	if fileType == syscall.S_IFIFO && h.PAXRecords[socketRecord] != "" {
		fileType = syscall.S_IFSOCK
	}
	e = &Entry{Mode: fileType | uint32(h.Mode)&0o7777, UID: uint32(h.Uid), GID: uint32(h.Gid), Atime: h.AccessTime, Mtime: h.ModTime}
	if e.Atime.IsZero() {
		e.Atime = e.Mtime
	}
	if e.Name, err = cleanName(h.Name); err != nil {
		return nil, err
	}
	switch {
	case h.Typeflag == tar.TypeLink:
		e.LinkTo, err = cleanName(h.Linkname)
		return e, e.Failed(err)
	case !known:
		return nil, e.Failed(fault.Usage.Errorf("it has the unknown type %q; make the archive with --format=pax", h.Typeflag))
	case h.Typeflag == typeGNUDirectory:
		r.left = h.Size
	case fileType == syscall.S_IFLNK:
		e.Target = h.Linkname
	case fileType == syscall.S_IFCHR || fileType == syscall.S_IFBLK:
		e.Device = unix.Mkdev(uint32(h.Devmajor), uint32(h.Devminor))
	case fileType == syscall.S_IFREG:
		if e.Data, err = dataOf(h, r.headers); err != nil {
			return nil, e.Failed(unreadable(err))
		}
		e.Size, e.Content, r.left = h.Size, readFunc(r.readContent), total(e.Data)
	}
	if e.Xattrs, err = xattrsOf(h.PAXRecords); err != nil {
		return nil, e.Failed(unreadable(err))
	}
	return e, nil
}

var (
	escapeXattr   = strings.NewReplacer("%", "%25", "=", "%3D")
	unescapeXattr = strings.NewReplacer("%25", "%", "%3D", "=")
)

// xattrsOf prefers bsdtar's own records. It writes GNU's beside them, but escapes their names in its own way.
func xattrsOf(records map[string]string) (map[string]string, error) {
	gnu, bsd := map[string]string{}, map[string]string{}
	for key, value := range records {
		if name, ok := strings.CutPrefix(key, gnuXattr); ok && travels(name) {
			gnu[unescapeXattr.Replace(name)] = value
		} else if name, ok := strings.CutPrefix(key, bsdXattr); ok && travels(name) {
			name, nameErr := url.PathUnescape(name)
			decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(value, "="))
			if nameErr != nil || err != nil {
				return nil, tar.ErrHeader
			}
			bsd[name] = string(decoded)
		}
	}
	if len(bsd) > 0 {
		return bsd, nil
	}
	return gnu, nil
}
