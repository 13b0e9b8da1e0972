package archive

import (
	"archive/tar"
	"bufio"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

var typeFlags = map[uint32]byte{
	syscall.S_IFREG: tar.TypeReg, syscall.S_IFDIR: tar.TypeDir, syscall.S_IFLNK: tar.TypeSymlink,
	syscall.S_IFIFO: tar.TypeFifo, syscall.S_IFSOCK: tar.TypeFifo, syscall.S_IFCHR: tar.TypeChar, syscall.S_IFBLK: tar.TypeBlock,
}

// Write writes a tree as a PAX archive. It encodes the headers itself, because
// archive/tar cannot write a hole. Sockets are for a stream that only FromTar will read.
func Write(w io.Writer, tree Source, sockets bool) error {
	out := bufio.NewWriterSize(struct{ io.Writer }{w}, bufferBytes) // Without its ReadFrom, which would bypass the buffer.
	leftOut := map[string]bool{}
	err := tree(func(e *Entry) error {
		if e.Type() == syscall.S_IFSOCK && !sockets || leftOut[e.LinkTo] {
			leftOut[e.Name] = true
			return nil
		}
		if err := checkLength(e.Name); err != nil {
			return err
		}
		return e.Failed(writeEntry(out, e))
	})
	if err != nil {
		return err
	}
	_, _ = out.Write(zeros[:]) // A bufio.Writer keeps its first error.
	return out.Flush()
}

func writeEntry(out *bufio.Writer, e *Entry) error {
	var h header
	name, flag, link := e.Name, typeFlags[e.Type()], e.Target
	var sparseMap []byte
	content, length := e.Content, total(e.Data)
	switch {
	case e.LinkTo != "":
		flag, link = tar.TypeLink, e.LinkTo
	case e.IsDir():
		name += "/"
	case e.Type() == syscall.S_IFSOCK:
		h.record(socketRecord, "1")
	case length < e.Size:
		wide := regions(e.Data, e.Size)
		sparseMap, content, length = mapOf(wide, e.Size), widened(e, wide), total(wide)
		h.record("GNU.sparse.major", "1")
		h.record("GNU.sparse.minor", "0")
		h.record("GNU.sparse.realsize", strconv.FormatInt(e.Size, 10))
		h.path("GNU.sparse.name", name)
		name = "GNUSparseFile.0/file"
	}
	h.text(0, "path", name)
	h.text(157, "linkpath", link)
	h.number(100, 8, "", int64(e.Mode&0o7777))
	h.number(108, 8, "uid", int64(e.UID))
	h.number(116, 8, "gid", int64(e.GID))
	h.number(sizeField, numberBytes, "size", int64(len(sparseMap))+length)
	if !h.number(136, numberBytes, "", e.Mtime.Unix()) || e.Mtime.Nanosecond() != 0 {
		h.record("mtime", timeText(e.Mtime))
	}
	if !e.Atime.Equal(e.Mtime) {
		h.record("atime", timeText(e.Atime))
	}
	h.number(329, 8, "", int64(unix.Major(e.Device)))
	h.number(337, 8, "", int64(unix.Minor(e.Device)))
	for _, xattr := range slices.Sorted(maps.Keys(e.Xattrs)) {
		h.record(gnuXattr+escapeXattr.Replace(xattr), e.Xattrs[xattr])
	}
	h.write(out, flag)
	_, _ = out.Write(sparseMap)
	if length > 0 {
		if _, err := io.CopyN(out, content, length); errors.Is(err, io.EOF) {
			return errors.New("it shrank while it was being read; try again once nothing writes to it")
		} else if err != nil {
			return err
		}
	}
	_, err := out.Write(zeros[:pad(length)])
	return err
}

// header is a ustar block, and the PAX records for what does not fit in it.
type header struct {
	block   [blockSize]byte
	records []byte
	binary  bool
}

func (h *header) record(key, value string) {
	// The length counts its own digits.
	rest := len(key) + len(value) + len(" =\n")
	length := rest + len(strconv.Itoa(rest+len(strconv.Itoa(rest))))
	h.records = fmt.Appendf(h.records, "%d %s=%s\n", length, key, value)
}

func (h *header) path(key, value string) {
	if !h.binary && !utf8.ValidString(value) {
		h.binary = true
		h.record("hdrcharset", "BINARY")
	}
	h.record(key, value)
}

func (h *header) text(offset int, key, value string) {
	if copy(h.block[offset:offset+100], value) < len(value) {
		h.path(key, value)
	}
}

// number reports whether a value fits its field. One that does not goes in the record with the key, if there is one.
func (h *header) number(offset, width int, key string, value int64) (fits bool) {
	if fits = value >= 0 && value < 1<<(3*(width-1)); !fits {
		if key != "" {
			h.record(key, strconv.FormatInt(value, 10))
		}
		value = 0
	}
	for i := offset + width - 2; i >= offset; i, value = i-1, value>>3 {
		h.block[i] = '0' + byte(value&7)
	}
	return fits
}

func (h *header) write(out *bufio.Writer, flag byte) {
	if length := int64(len(h.records)); length > 0 {
		var extended header
		extended.text(0, "", "PaxHeader")
		extended.number(100, 8, "", 0o644)
		extended.number(sizeField, numberBytes, "", length)
		extended.write(out, tar.TypeXHeader)
		_, _ = out.Write(append(h.records, zeros[:pad(length)]...))
	}
	h.block[typeField] = flag
	copy(h.block[magicField:], "ustar\x0000")
	h.setChecksum()
	_, _ = out.Write(h.block[:])
}

func (h *header) setChecksum() {
	copy(h.block[checksumField:], "        ")
	var sum int64
	for _, b := range h.block {
		sum += int64(b)
	}
	h.number(checksumField, 7, "", sum)
	h.block[checksumField+6] = 0
}

func timeText(t time.Time) string {
	seconds, nanoseconds := t.Unix(), t.Nanosecond()
	if seconds < 0 && nanoseconds > 0 {
		return fmt.Sprintf("-%d.%09d", -(seconds + 1), 1e9-nanoseconds)
	}
	return fmt.Sprintf("%d.%09d", seconds, nanoseconds)
}
