// Package records keeps append-only files of encrypted records. A stream of
// durable facts is one such file, and so is each segment of a journal.
//
// After the header, a file is a run of frames and marks, with at most one stage, big-endian:
//
//	frame: length[4] nonce[12] ciphertext tag[16]
//	mark:  markMagic[8] synced[8] crc32c[4]
//
// A frame is authenticated together with its offset, under a key derived from
// the file's name. A mark follows each sync and says how much of the file was
// durable. An unreadable frame below a mark is damage; any other is a torn tail.
package records

import (
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math"
	"slices"
	"sync"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
)

// MaxRecord is the longest record, in bytes.
const MaxRecord = 64 << 20

const (
	lengthSize = 4
	maxFrame   = lengthSize + MaxRecord + keys.CipherOverhead
	markMagic  = "\xff\xff\xff\xffsync"
	markSize   = len(markMagic) + 8 + 4
)

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	frames     = sync.Pool{New: func() any { return new([]byte) }}
)

// Log is one file of records. Append and Sync may run at the same time.
type Log struct {
	dir    disk.Dir
	name   string
	format disk.Format
	cipher cipher.AEAD

	// syncing guards the next three. Take it before mu.
	syncing  sync.Mutex
	synced   int64
	named    bool                     // the directory entry is durable
	unproven struct{ from, to int64 } // what Replay read, and no mark vouched for

	mu       sync.Mutex
	file     *disk.File // opened by the first Append
	end      int64      // where the next frame goes
	lastData int64      // the end of the last frame
	padding  disk.Padding
	stage    stage
	position [8]byte
}

// New names a log without touching the disk. If the file may exist, call Replay before Append.
func New(dir disk.Dir, name string, format disk.Format, key *keys.Key) *Log {
	return &Log{dir: dir, name: name, format: format, cipher: key.Cipher([]byte(format.Magic + name))}
}

// Append hands a record to the kernel: it survives this process, and after Sync the power too.
func (l *Log) Append(record []byte) error {
	if len(record) > MaxRecord {
		return fmt.Errorf("a record of %d bytes is over the limit of %d", len(record), MaxRecord)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.openLocked(); err != nil {
		return err
	}
	busy := l.busyLocked()
	buffer := frames.Get().(*[]byte)
	defer frames.Put(buffer)
	out := slices.Grow((*buffer)[:0], disk.HeaderSize+lengthSize+len(record)+keys.CipherOverhead)
	if l.end == 0 {
		out = append(out, l.format.Header()...)
	}
	binary.BigEndian.PutUint64(l.position[:], uint64(l.end)+uint64(len(out)))
	out = binary.BigEndian.AppendUint32(out, uint32(len(record)+keys.CipherOverhead))
	out = l.cipher.Seal(out, nil, record, l.position[:])
	*buffer = out
	if err := l.writeLocked(out, busy); err != nil {
		return err
	}
	l.lastData = l.end
	return nil
}

func (l *Log) openLocked() (err error) {
	if l.file == nil {
		l.file, err = l.dir.Open(l.name)
		if errors.Is(err, fs.ErrNotExist) && l.end == 0 {
			l.file, err = l.dir.Create(l.name)
		}
	}
	return err
}

// Sync makes every appended record durable. Callers that overlap share one flush.
func (l *Log) Sync() error {
	l.mu.Lock()
	wanted := l.lastData
	l.mu.Unlock()

	l.syncing.Lock()
	defer l.syncing.Unlock()
	if wanted <= l.synced {
		return nil
	}
	l.mu.Lock()
	err := l.openLocked()
	if err == nil {
		err = l.unstageLocked()
	}
	if l.stage.appends = 0; err == nil {
		l.padding.Extend(l.file, l.synced, l.end)
	}
	file, end := l.file, l.end
	l.mu.Unlock()
	if err == nil {
		err = l.rewriteUnproven(file)
	}
	if err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if !l.named {
		if err := l.dir.Sync(); err != nil {
			return err
		}
		l.named = true
	}
	l.synced = end
	l.mark(end)
	return nil
}

// Commit is Append and Sync for a log with one writer. If the sync fails it takes
// the record back, so that a change reported as failed does not appear later.
func (l *Log) Commit(record []byte) error {
	before := max(l.synced, l.lastData) // Not the end: a failed sync may lose the last mark too.
	if err := l.Append(record); err != nil {
		return err
	}
	err := l.Sync()
	if err != nil {
		l.end, l.lastData = before, before
		l.padding = disk.Padding{}
		// Through a new descriptor, since this one has failed for good.
		err = errors.Join(err, l.file.Truncate(before), l.Close(), l.dir.SyncFile(l.name))
	}
	return err
}

// Committed returns the offset after the last durable record, from which a later Replay can go on.
func (l *Log) Committed() int64 {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	return l.synced
}

// mark is best effort: without it, later damage to the last records would pass for a torn tail.
func (l *Log) mark(synced int64) {
	mark := binary.BigEndian.AppendUint64([]byte(markMagic), uint64(synced))
	mark = binary.BigEndian.AppendUint32(mark, crc32.Checksum(mark, castagnoli))
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = l.writeLocked(mark, false)
}

// Close releases the descriptor. Unless all is synced, call Replay before the next Append.
func (l *Log) Close() error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	return l.closeFile()
}

func (l *Log) closeFile() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	file := l.file
	if l.file = nil; file == nil {
		return nil
	}
	l.padding.Trim(file, l.end)
	// What is staged stays so, for Replay to find.
	return errors.Join(l.stage.close(), file.Close())
}

// Remove deletes the file. A Sync that comes later has nothing to do.
func (l *Log) Remove() error {
	l.syncing.Lock()
	defer l.syncing.Unlock()
	l.synced = math.MaxInt64
	return errors.Join(l.closeFile(), l.dir.Remove(l.name))
}

// Name returns the name of the log's file.
func (l *Log) Name() string { return l.name }
