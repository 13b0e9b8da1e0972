package artifact

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/zeebo/blake3"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/proof"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/internal/scan"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// Limits on a directory, whose listing is held in memory.
const (
	maxMembers   = 100_000
	maxPathBytes = 16 << 20
)

// A layout is a hash of how files are stored. Equal layouts mean equal bytes, with none read.
type layout [32]byte

// A member is the file that is promoted, or something below the directory that is.
type member struct {
	path   string // Empty for the file itself.
	attr   store.Attr
	target string // Of a symbolic link.
}

// A candidate is a frozen file or directory on its way to being an artifact.
type candidate struct {
	name    string
	frozen  sandbox.Frozen
	members []member // In the order of their paths.
	layout  layout

	// These are set by measure. A directory's part is its packed form.
	part    snapshot.Subtree
	content *io.SectionReader
	digest  proof.Digest

	// These are set by judge.
	mediaType string
	checks    []string
}

// consider freezes a file or a directory and lists it, without reading its bytes.
func (s *Store) consider(source sandbox.Source, file, name string) (*candidate, error) {
	frozen, err := source.Freeze(file)
	if err != nil {
		return nil, err
	}
	return s.candidateOf(frozen, name)
}

func (s *Store) candidateOf(frozen sandbox.Frozen, name string) (c *candidate, err error) {
	c = &candidate{name: name, frozen: frozen, members: []member{{attr: frozen.Attr}}}
	if frozen.Attr.IsDir() {
		if c.members, err = listBelow(frozen); err != nil {
			return nil, err
		}
	}
	room, description := s.policy.Promote.MaxSize, blake3.New()
	fmt.Fprint(description, frozen.Attr.IsDir())
	for _, m := range c.members {
		fmt.Fprintf(description, "\x00%q %o %q %d ", m.path, m.attr.Mode, m.target, m.size())
		if room -= m.size(); room < 0 {
			return nil, fault.Refused.Errorf("%s is larger than the policy's %s; make it smaller, or raise max_size under [promote]",
				c.label(member{}), humanize.IBytes(uint64(s.policy.Promote.MaxSize)))
		}
		if m.isFile() {
			if err := frozen.Volume.Describe(m.attr, description); err != nil {
				return nil, err
			}
		}
	}
	description.Sum(c.layout[:0])
	return c, nil
}

func (m member) isFile() bool { return m.attr.Type() == syscall.S_IFREG }

func (m member) size() int64 {
	if m.isFile() {
		return m.attr.Size
	}
	return 0
}

// where is a member's path in the sandbox. Saved bytes have only their name.
func (c *candidate) where(m member) string { return path.Join(cmp.Or(c.frozen.Path, c.name), m.path) }

func (c *candidate) label(m member) string { return fmt.Sprintf("%.300q", scan.Redact(c.where(m))) }

// listBelow does not recurse, since a tree can be of any depth.
func listBelow(dir sandbox.Frozen) ([]member, error) {
	members, pathBytes := []member{{attr: dir.Attr}}, 0
	for i := 0; i < len(members); i++ {
		var err error
		switch m := members[i]; m.attr.Type() {
		case syscall.S_IFLNK:
			members[i].target, err = dir.Volume.Readlink(m.attr.Ino)
			pathBytes += len(members[i].target)
		case syscall.S_IFDIR:
			err = dir.Volume.List(m.attr.Ino, func(name string, attr store.Attr) bool {
				members, pathBytes = append(members, member{path: path.Join(m.path, name), attr: attr}), pathBytes+len(m.path)+len(name)
				return len(members) <= maxMembers+1 && pathBytes <= maxPathBytes
			})
		}
		if err != nil {
			return nil, err
		}
		if len(members) > maxMembers+1 || pathBytes > maxPathBytes {
			return nil, fault.Refused.Errorf("%.300q has more than %d entries, or %d MiB of paths; promote an archive of it", dir.Path, maxMembers, maxPathBytes>>20)
		}
	}
	// A directory's entries follow it directly, as tar needs in order to restore its time and mode.
	slices.SortFunc(members[1:], func(a, b member) int {
		return strings.Compare(strings.ReplaceAll(a.path, "/", "\x00"), strings.ReplaceAll(b.path, "/", "\x00"))
	})
	return members[1:], nil
}

var tarTypes = map[uint32]byte{
	syscall.S_IFREG: tar.TypeReg, syscall.S_IFDIR: tar.TypeDir, syscall.S_IFLNK: tar.TypeSymlink,
	syscall.S_IFIFO: tar.TypeFifo, syscall.S_IFCHR: tar.TypeChar, syscall.S_IFBLK: tar.TypeBlock,
}

// asTar walks a directory as a tar file that has no owners or times, and so is the same for the same files.
func (c *candidate) asTar(framing func([]byte) error, file func(store.Attr) error) error {
	for _, m := range c.members {
		header := tar.Header{Typeflag: tarTypes[m.attr.Type()], Name: m.path, Linkname: m.target, Size: m.size(), Mode: int64(m.attr.Mode & 0o777)}
		if header.Typeflag == 0 {
			continue // tar has no sockets.
		} else if m.attr.IsDir() {
			header.Name += "/"
		}
		encoded, err := proof.TarHeader(header)
		if err == nil {
			err = framing(encoded)
		}
		if err == nil && m.size() > 0 {
			if err = file(m.attr); err == nil {
				err = framing(proof.TarPadding(m.size()))
			}
		}
		if err != nil {
			return err
		}
	}
	return framing(proof.TarEnd())
}

// stream returns the bytes that the artifact would have, and stores nothing.
func (c *candidate) stream() (*io.SectionReader, error) {
	if !c.frozen.Attr.IsDir() {
		return c.frozen.Volume.Reader(c.frozen.Attr), nil
	}
	var parts []proof.Part
	err := c.asTar(
		func(framing []byte) error { parts = append(parts, bytes.NewReader(framing)); return nil },
		func(file store.Attr) error { parts = append(parts, c.frozen.Volume.Reader(file)); return nil })
	return proof.Join(parts...), err
}

// measure hashes a candidate, and packs it first if it is a directory. It does so once.
func (s *Store) measure(ctx context.Context, p producer, c *candidate) (err error) {
	if c.content != nil {
		return nil
	}
	c.part, c.content = c.frozen.Part, c.frozen.Volume.Reader(c.frozen.Attr)
	if c.frozen.Attr.IsDir() {
		if c.part, err = s.pack(ctx, p, c); err != nil {
			return err
		}
		if c.content, err = s.reader(c.part.State, path.Join(c.part.Path, contentPath)); err != nil {
			return err
		}
	}
	c.digest, err = proof.Hash(ctx, fromStart(c.content), c.content.Size())
	return err
}

func fromStart(content *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(content, 0, content.Size())
}
