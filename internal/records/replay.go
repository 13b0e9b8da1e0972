package records

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"slices"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
)

var errUnreadable = errors.New("unreadable frame")

// Visitor takes a record, which is valid only during the call, and the offset after it.
type Visitor = func(record []byte, next int64) error

// reader is one pass over a log.
type reader struct {
	log           *Log
	visit         Visitor
	end, lastData int64 // of what was read, and of its last record
	stageAt       int64
	marked        int64 // what the last mark said was durable
}

// Replay passes each record from zero or a Committed offset on, and cuts off a torn tail. A missing file is an empty log.
func (l *Log) Replay(from int64, visit Visitor) error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	size, err := l.dir.Size(l.name)
	if err != nil {
		return err
	}
	if size < from {
		return fault.Damaged.Errorf("%s is damaged: it has %d bytes, but had %d", l.dir.Path(l.name), size, from)
	}
	l.end, l.synced, l.named = from, from, from > 0
	if size == from {
		return nil
	}
	if err := l.openLocked(); err != nil {
		return err
	}
	r := reader{log: l, visit: visit, end: from}
	staged, err := r.all(l.file, size)
	if l.end, l.lastData = r.end, r.lastData; err != nil {
		return err
	}
	placed := l.end - int64(len(staged))
	if placed < size {
		err = l.file.Truncate(placed)
	}
	l.unproven.from, l.unproven.to = r.marked, min(r.lastData, placed)
	l.stage.at, l.stage.frames = r.stageAt, staged
	return err
}

// rewriteUnproven comes before a sync. An earlier one may have failed, and the kernel
// then keeps the pages in its cache as clean, so that no later sync would write them.
func (l *Log) rewriteUnproven(file *disk.File) error {
	from, to := max(l.unproven.from, l.synced), l.unproven.to
	if from >= to {
		return nil
	}
	r := reader{log: l, visit: func([]byte, int64) error { return nil }, end: from}
	copied := io.TeeReader(io.NewSectionReader(file, from, to-from), io.NewOffsetWriter(file, from))
	if err := r.frames(buffered(copied, to-from), to); err != nil {
		return fmt.Errorf("write %s again: %w", l.dir.Path(l.name), err)
	}
	return nil
}

func buffered(in io.Reader, length int64) *bufio.Reader {
	return bufio.NewReaderSize(in, int(min(length, 256<<10)))
}

// Verify passes every record that was appended before the call, and changes nothing.
// Another Log of the same file may be appending.
func (l *Log) Verify(visit Visitor) error { return l.VerifyFrom(0, visit) }

// VerifyFrom is Verify from an offset on.
func (l *Log) VerifyFrom(from int64, visit Visitor) error {
	r := reader{log: l, visit: visit, end: from}
	if err := r.follow(); err != nil || r.stageAt == 0 {
		return err
	}
	// Frames that left the stage during that pass are in their place by now.
	return r.follow()
}

// follow reads on to the end of a log that may be in use.
func (r *reader) follow() error {
	l := r.log
	size, err := l.dir.Size(l.name)
	if err != nil || size <= r.end {
		return err
	}
	file, err := l.dir.Open(l.name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	// A frame that was half written when it was read may since have got its mark. Damage stays where it is.
	for stuck := int64(-1); stuck != r.end; {
		stuck = r.end
		if _, err = r.all(file, size); !errors.Is(err, fault.Damaged) {
			break
		}
	}
	return err
}

// all reads to the end, and returns the frames that only the stage had.
func (r *reader) all(file io.ReaderAt, size int64) (staged []byte, err error) {
	rest := size - r.end
	err = r.frames(buffered(io.NewSectionReader(file, r.end, rest), rest), size)
	if errors.Is(err, errUnreadable) {
		err = r.checkTail(file, size)
	}
	if err != nil {
		return nil, err
	}
	return r.staged(file)
}

func (r *reader) frames(in *bufio.Reader, size int64) error {
	var buffer []byte
	// next reads on until the buffer has length bytes of the current entry.
	next := func(length int) error {
		if r.end+int64(length) > size {
			return errUnreadable
		}
		have := len(buffer)
		buffer = slices.Grow(buffer, length-have)[:length]
		_, err := io.ReadFull(in, buffer[have:])
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errUnreadable // A writer has trimmed its padding.
		}
		return err
	}
	for ; r.end < size; buffer = buffer[:0] {
		// Every entry is at least as long as the header.
		err := next(disk.HeaderSize)
		if err != nil {
			return err
		}
		switch {
		case r.end == 0:
			if err = r.log.format.Check(r.log.dir.Path(r.log.name), buffer); errors.Is(err, fault.Damaged) {
				err = errUnreadable
			}
		case string(buffer) == markMagic:
			if err = next(markSize); err == nil {
				err = errUnreadable
				if synced, ok := parseMark(buffer); ok {
					r.marked, err = synced, nil
				}
			}
		case string(buffer) == stageMagic:
			if err = next(stageHeader + stageBytes); err == nil {
				r.stageAt = r.end
			}
		default:
			length := lengthSize + int(binary.BigEndian.Uint32(buffer))
			if length < disk.HeaderSize || length > maxFrame {
				return errUnreadable
			}
			if err = next(length); err == nil {
				err = r.open(buffer)
			}
		}
		if err != nil {
			return err
		}
		r.end += int64(len(buffer))
	}
	return nil
}

func (r *reader) open(frame []byte) error {
	sealed := frame[lengthSize:]
	record, err := r.log.cipher.Open(sealed[:0], nil, sealed, binary.BigEndian.AppendUint64(nil, uint64(r.end)))
	if err != nil {
		return errUnreadable
	}
	r.lastData = r.end + int64(len(frame))
	return r.visit(record, r.lastData)
}

// checkTail refuses what follows the last good frame, if a mark there shows that it had been durable.
func (r *reader) checkTail(file io.ReaderAt, size int64) error {
	window := make([]byte, min(size-r.end, 1<<20))
	for at := r.end; ; at += int64(len(window) - markSize) {
		length, err := file.ReadAt(window, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for rest := window[:length]; ; rest = rest[1:] {
			found := bytes.Index(rest, []byte(markMagic))
			if found < 0 {
				break
			}
			rest = rest[found:]
			if synced, ok := parseMark(rest); ok && synced > r.end {
				return fault.Damaged.Errorf("%s is damaged at byte %d", r.log.dir.Path(r.log.name), r.end)
			}
		}
		if err != nil || at+int64(length) >= size {
			return nil
		}
	}
}

func parseMark(mark []byte) (synced int64, ok bool) {
	if len(mark) < markSize {
		return 0, false
	}
	body, sum := mark[:markSize-4], binary.BigEndian.Uint32(mark[markSize-4:])
	return int64(binary.BigEndian.Uint64(body[len(markMagic):])), crc32.Checksum(body, castagnoli) == sum
}
