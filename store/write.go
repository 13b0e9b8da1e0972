package store

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// One CopyRange is one journal record, so it stops short after this much.
const (
	maxCopiedData   = 1 << 20
	maxCopiedPieces = 16 << 10
)

// Write puts data into a file. Of fields, only DropPrivileges counts.
func (v *Volume) Write(request Request, ino Ino, offset int64, data []byte, fields Field) error {
	_, err := v.update(request, func(t *tx) error {
		a, err := t.file(ino)
		if err != nil || len(data) == 0 {
			return err
		}
		end := offset + int64(len(data))
		if err := t.vacate(&a, offset, end); err != nil {
			return err
		}
		t.occupy(&a, span{ino: ino, start: offset, end: end, data: data})
		if fields&DropPrivileges != 0 {
			a.dropPrivileges()
		}
		a.Size = max(a.Size, end)
		t.touch(&a)
		return nil
	})
	return err
}

// vacate stops counting the data in a range that is about to be covered.
func (t *tx) vacate(a *Attr, start, end int64) (err error) {
	if start < 0 || end < start || end > maxFileSize {
		return syscall.EFBIG
	}
	var data int64
	switch end = min(end, a.Size); {
	case start >= end:
	case a.Allocated == a.Size:
		data = end - start
	case start == 0 && end == a.Size:
		data = a.Allocated
	default:
		err = t.pieces(a.Ino, start, end, func(s span) bool {
			data += s.length()
			return true
		})
	}
	a.Allocated -= data
	t.bytes -= data
	return err
}

func (t *tx) occupy(a *Attr, s span) {
	a.Allocated += s.length()
	t.bytes += s.length()
	t.spans = append(t.spans, s)
}

// punch turns a range into a hole.
func (t *tx) punch(a *Attr, start, end int64) error {
	before := a.Allocated
	err := t.vacate(a, start, end)
	if a.Allocated < before {
		t.spans = append(t.spans, hole(a.Ino, start, end))
	}
	return err
}

func (t *tx) resize(a *Attr, size int64) error {
	if a.IsDir() {
		return syscall.EISDIR
	}
	if a.Type() != syscall.S_IFREG {
		return syscall.EINVAL
	}
	err := t.punch(a, size, maxFileSize)
	a.Size = size
	return err
}

// Fallocate grows a file, or zeroes a range of it. It reserves nothing, since a
// store that never overwrites cannot know what a later write will need.
func (v *Volume) Fallocate(request Request, ino Ino, offset, length int64, mode uint32) error {
	action := mode &^ unix.FALLOC_FL_KEEP_SIZE
	if action != 0 && action != unix.FALLOC_FL_PUNCH_HOLE && action != unix.FALLOC_FL_ZERO_RANGE {
		return syscall.EOPNOTSUPP
	}
	_, err := v.update(request, func(t *tx) error {
		a, err := t.file(ino)
		if err != nil {
			return err
		}
		end := offset + length
		if action == unix.FALLOC_FL_PUNCH_HOLE {
			offset, end = min(offset, maxFileSize), min(end, maxFileSize)
		}
		if end < offset || end > maxFileSize {
			return syscall.EFBIG
		}
		if action != 0 {
			err = t.punch(&a, offset, end)
		}
		if mode&unix.FALLOC_FL_KEEP_SIZE == 0 {
			a.Size = max(a.Size, end)
		}
		t.touch(&a)
		return err
	})
	return err
}

// CopyRange copies between files by sharing chunks, and returns how much it copied.
func (v *Volume) CopyRange(request Request, from Ino, offset int64, to Ino, toOffset, length int64) (int64, error) {
	copied, err := v.update(request, func(t *tx) error {
		source, err := t.file(from)
		if err != nil {
			return err
		}
		target, err := t.file(to)
		if err != nil || offset >= source.Size || length <= 0 {
			return err
		}
		end := offset + min(length, source.Size-offset)
		var pieces []span
		data := 0
		err = t.pieces(from, offset, end, func(s span) bool {
			if data >= maxCopiedData || len(pieces) >= maxCopiedPieces {
				end = s.start
				return false
			}
			pieces, data = append(pieces, s), data+len(s.data)
			return true
		})
		if err != nil {
			return err
		}
		shift := toOffset - offset
		if err := t.punch(&target, toOffset, end+shift); err != nil {
			return err
		}
		for _, s := range pieces {
			s.ino, s.start, s.end = to, s.start+shift, s.end+shift
			t.occupy(&target, s)
		}
		target.Size = max(target.Size, end+shift)
		t.touch(&target)
		t.result = uint64(end - offset)
		return nil
	})
	return int64(copied), err
}
