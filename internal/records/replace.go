package records

import (
	"bufio"
	"errors"
	"io"

	"github.com/loamfs/loam/internal/disk"
)

var errFirstRead = errors.New("the first record was read")

// Replace closes the log, and durably puts a file with other records in its place. It returns the offset
// after them. After a failure or a crash, the file is either the old one or the new one, whole.
func (l *Log) Replace(records [][]byte) (end int64, err error) {
	next := &Log{dir: l.dir, name: l.name + disk.TemporarySuffix, format: l.format, cipher: l.cipher}
	next.named = true // Only the name that it gets below must last.
	err = l.dir.Remove(next.name)
	for i := 0; i < len(records) && err == nil; i++ {
		err = next.Append(records[i])
	}
	if err == nil {
		err = next.Sync()
	}
	if err = errors.Join(err, next.Close(), l.Close()); err == nil {
		err = l.dir.Rename(next.name, l.name)
	}
	if err != nil {
		return 0, errors.Join(err, l.dir.Remove(next.name))
	}
	return next.Committed(), l.dir.Sync()
}

// First returns the first record, or nil if there is none that can be read.
func (l *Log) First() (first []byte, err error) {
	size, err := l.dir.Size(l.name)
	if err != nil || size == 0 {
		return nil, err
	}
	file, err := l.dir.Open(l.name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := reader{log: l, visit: func(record []byte, _ int64) error {
		first = record
		return errFirstRead
	}}
	err = r.frames(bufio.NewReader(io.NewSectionReader(file, 0, size)), size)
	if errors.Is(err, errFirstRead) || errors.Is(err, errUnreadable) {
		return first, nil
	}
	return nil, err
}
