package records

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"slices"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
)

var errUnreadable = errors.New("unreadable frame")

// Replay passes each record from an offset on, with the offset after it, and
// cuts off a torn tail. The record is valid only during the call. A missing
// file is an empty log.
func (l *Log) Replay(from int64, visit func(record []byte, next int64) error) error {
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
	l.end, l.named = from, from > 0
	if size == from {
		return nil
	}
	if err := l.openLocked(); err != nil {
		return err
	}
	in := bufio.NewReaderSize(io.NewSectionReader(l.file, from, size-from), int(min(size-from, 256<<10)))
	err = l.readFrames(in, size, visit)
	if errors.Is(err, errUnreadable) {
		return l.cutTail(size)
	}
	return err
}

func (l *Log) readFrames(in *bufio.Reader, size int64, visit func([]byte, int64) error) error {
	var buffer []byte
	next := func(skip, length int) ([]byte, error) {
		if l.end+int64(skip+length) > size {
			return nil, errUnreadable
		}
		buffer = slices.Grow(buffer[:skip], length)[:skip+length]
		_, err := io.ReadFull(in, buffer[skip:])
		return buffer, err
	}
	if l.end == 0 {
		header, err := next(0, disk.HeaderSize)
		if err != nil {
			return err
		}
		if err := l.format.Check(l.dir.Path(l.name), header); errors.Is(err, fault.Damaged) {
			return errUnreadable
		} else if err != nil {
			return err
		}
		l.end = disk.HeaderSize
	}
	for l.end < size {
		frame, err := next(0, lengthSize)
		if err != nil {
			return err
		}
		length := binary.BigEndian.Uint32(frame)
		if string(frame) == markMagic[:lengthSize] {
			if frame, err = next(lengthSize, markSize-lengthSize); err != nil {
				return err
			}
			if _, ok := parseMark(frame); !ok {
				return errUnreadable
			}
			l.end += int64(markSize)
			continue
		}
		if frame, err = next(lengthSize, int(length)); err != nil {
			return err
		}
		binary.BigEndian.PutUint64(l.position[:], uint64(l.end))
		sealed := frame[lengthSize:]
		record, err := l.cipher.Open(sealed[:0], nil, sealed, l.position[:])
		if err != nil {
			return errUnreadable
		}
		l.end += int64(len(frame))
		l.lastData = l.end
		if err := visit(record, l.end); err != nil {
			return err
		}
	}
	return nil
}

// cutTail drops what follows the last good frame, unless a mark there shows that it had been durable.
func (l *Log) cutTail(size int64) error {
	window := make([]byte, min(size-l.end, 1<<20))
	for at := l.end; ; at += int64(len(window) - markSize) {
		length, err := l.file.ReadAt(window, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		for rest := window[:length]; ; rest = rest[1:] {
			found := bytes.Index(rest, []byte(markMagic))
			if found < 0 {
				break
			}
			rest = rest[found:]
			if synced, ok := parseMark(rest); ok && synced > l.end {
				return fault.Damaged.Errorf("%s is damaged at byte %d", l.dir.Path(l.name), l.end)
			}
		}
		if at+int64(length) >= size {
			return l.file.Truncate(l.end)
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
