package transcript

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"io"
	"net/url"
	"path"
	"strconv"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/store"
)

const (
	maxName = 1024
	endSize = 8

	streamsDir = "streams"
	removedDir = "removed"
)

var plainFile = store.NewInode{Mode: syscall.S_IFREG | 0o600, UID: store.Owner, GID: store.Owner}

func checkName(name string) error {
	if name == "" || !ref.IsText(name, maxName) {
		return fault.Usage.Errorf("invalid stream name %.140q; use 1 to %d bytes of printable text", name, maxName)
	}
	return nil
}

// digestName turns any text into a file's name.
func digestName(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base64.RawURLEncoding.EncodeToString(sum[:15])
}

// A stream is a directory of a volume that nobody else changes meanwhile.
type stream struct {
	volume             *store.Volume
	name               string
	lines, ends, uuids store.Attr // Zero until it has an entry.
}

// path starts with the name, so that a report of damage says which stream it touches.
func (s *stream) path() string {
	return fmt.Sprintf("%s/%.64s.%s", streamsDir, url.PathEscape(s.name), digestName(s.name))
}

func (s *stream) exists() bool   { return s.lines.Exists() }
func (s *stream) entries() int64 { return s.ends.Size / endSize }

func findStream(v *store.Volume, name string) (*stream, error) {
	s := &stream{volume: v, name: name}
	return s, s.load()
}

func (s *stream) load() error {
	dir, err := s.volume.Resolve(s.path(), false)
	if err != nil {
		return unlessMissing(err)
	}
	for name, attr := range map[string]*store.Attr{"lines": &s.lines, "ends": &s.ends, "uuids": &s.uuids} {
		if *attr, err = s.volume.Lookup(store.Request{}, store.Place{Dir: dir.Ino, Name: name}); err != nil {
			return err
		}
	}
	return nil
}

// selectStreams returns the stream that is named, or with "" all.
func selectStreams(v *store.Volume, only string) (streams []*stream, err error) {
	if only != "" {
		s, err := findStream(v, only)
		if err := cmp.Or(checkName(only), err); err != nil {
			return nil, err
		}
		if !s.exists() {
			return nil, errNoStream(only)
		}
		return []*stream{s}, nil
	}
	all, err := v.Resolve(streamsDir, false)
	if err != nil {
		return nil, unlessMissing(err)
	}
	var failure error
	err = v.List(all.Ino, func(_ string, dir store.Attr) bool {
		s := &stream{volume: v}
		if s.name, failure = v.Xattr(dir.Ino, "name"); failure == nil {
			streams, failure = append(streams, s), s.load()
		}
		return failure == nil
	})
	return streams, cmp.Or(err, failure)
}

func (s *stream) create() error {
	v := s.volume
	if all, err := v.Resolve(streamsDir, false); err == nil && all.Size >= maxStreams {
		return fault.Refused.Errorf("nothing was appended, because a transcript may have %d streams; remove one with \"loam transcript rm\"", maxStreams)
	}
	dir, err := v.MkdirAll(s.path())
	if err != nil {
		return err
	}
	_, uuidsErr := v.MkdirAll(s.path() + "/uuids")
	_, linesErr := v.Create(store.Request{}, store.Place{Dir: dir, Name: "lines"}, plainFile)
	_, endsErr := v.Create(store.Request{}, store.Place{Dir: dir, Name: "ends"}, plainFile)
	return cmp.Or(uuidsErr, linesErr, endsErr, v.SetXattr(store.Request{}, dir, "name", s.name, 0), s.load())
}

// append adds the entries whose uuids are new, and returns how many those were.
func (s *stream) append(batch Batch) (int, error) {
	if !s.exists() && len(batch) > 0 {
		if err := s.create(); err != nil {
			return 0, err
		}
	}
	var lines, ends []byte
	for _, e := range batch {
		if e.uuid != "" {
			_, err := s.volume.Create(store.Request{}, store.Place{Dir: s.uuids.Ino, Name: digestName(e.uuid)}, plainFile)
			if err == syscall.EEXIST { //nolint:errorlint // A wrapped one is from the host's disk.
				continue
			} else if err != nil {
				return 0, err
			}
		}
		lines = append(append(lines, e.line...), '\n')
		ends = binary.BigEndian.AppendUint64(ends, uint64(s.lines.Size)+uint64(len(lines)))
	}
	if len(ends) == 0 {
		return 0, nil
	}
	return len(ends) / endSize, cmp.Or(
		s.volume.Write(store.Request{}, s.lines.Ino, s.lines.Size, lines, 0),
		s.volume.Write(store.Request{}, s.ends.Ino, s.ends.Size, ends, 0))
}

// after returns the lines that follow the first entries.
func (s *stream) after(entries int64) (*io.SectionReader, error) {
	var end [endSize]byte
	if entries > 0 {
		if _, err := s.volume.ReadAt(s.ends.Ino, end[:], (entries-1)*endSize); err != nil {
			return nil, err
		}
	}
	start := int64(binary.BigEndian.Uint64(end[:]))
	return io.NewSectionReader(s.volume.Reader(s.lines), start, s.lines.Size-start), nil
}

// discard hides a stream, and frees its lines so that a full quota does not refuse the change.
// Its uuids may be too many to delete in the same one.
func (s *stream) discard() error {
	v := s.volume
	from, fromErr := v.MkdirAll(streamsDir)
	to, toErr := v.MkdirAll(removedDir)
	dir, dirErr := v.Resolve(s.path(), false)
	if err := cmp.Or(fromErr, toErr, dirErr); err != nil {
		return err
	}
	return cmp.Or(v.Unlink(store.Request{}, store.Place{Dir: dir.Ino, Name: "lines"}),
		v.Rename(store.Request{}, store.Place{Dir: from, Name: path.Base(s.path())}, store.Place{Dir: to, Name: strconv.FormatUint(uint64(dir.Ino), 10)}, 0))
}

// purge deletes the discarded streams in bounded steps, with any that a crash left.
func purge(v *store.Volume) (err error) {
	const filesPerChange = 10_000
	for room := 0; room == 0 && err == nil; {
		room = filesPerChange
		err = v.Transact(func(v *store.Volume) error {
			removed, err := v.Resolve(removedDir, false)
			if err != nil {
				return unlessMissing(err)
			}
			return empty(v, removed.Ino, &room)
		})
	}
	return err
}

// empty deletes what is in a directory, until there is no room for more deletions.
func empty(v *store.Volume, dir store.Ino, room *int) error {
	entries, err := v.Entries(dir, store.FirstCookie, *room, false)
	for i := 0; i < len(entries) && err == nil && *room > 0; i++ {
		remove := v.Unlink
		if entries[i].IsDir() {
			if err := empty(v, entries[i].Ino, room); err != nil || *room == 0 {
				return err
			}
			remove = v.Rmdir
		}
		err = remove(store.Request{}, store.Place{Dir: dir, Name: entries[i].Name})
		*room--
	}
	return err
}
