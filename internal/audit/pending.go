package audit

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/wire"
)

const (
	pendingName = "pending"
	slotBytes   = 32 << 10 // More than any record has.
	slotHeader  = 8
)

// pending is a file with a slot for each request under way, so that the worker's death cannot hide one.
//
//	slot: length[4] crc32[4] record
type pending struct {
	file  *disk.File
	taken []bool
}

// Begin notes work that is about to start. Unless end is called, the next worker records it as interrupted.
func (l *Log) Begin(e Entry) (end func()) {
	r := l.seal(e)
	r.time, r.outcome = time.Now(), client.Interrupted
	encoded := r.encode()
	content := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, uint32(len(encoded))), crc32.ChecksumIEEE(encoded))

	l.mu.Lock()
	defer l.mu.Unlock()
	p := &l.pending
	slot := slices.Index(p.taken, false)
	if slot < 0 {
		slot, p.taken = len(p.taken), append(p.taken, false)
	}
	p.taken[slot] = true
	p.write(slot, append(content, encoded...))
	return sync.OnceFunc(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		p.write(slot, make([]byte, slotHeader))
		p.taken[slot] = false
	})
}

func (p *pending) write(slot int, content []byte) {
	if p.file != nil && len(content) <= slotBytes {
		_, _ = p.file.WriteAt(content, int64(slot)*slotBytes) // Only a death as well would make that matter.
	}
}

func (p *pending) close() error {
	file := p.file
	if p.file = nil; file == nil {
		return nil
	}
	return file.Close()
}

func decodeSlot(slot []byte) (r record, ok bool) {
	in := wire.Reader{Rest: string(slot)}
	length, sum := in.Fixed(4), in.Fixed(4)
	encoded := in.Take(length)
	r, ok = decodeRecord(encoded)
	return r, ok && uint64(crc32.ChecksumIEEE([]byte(encoded))) == sum
}

func (l *Log) recoverPending() error {
	content, err := l.dir.ReadFile(pendingName)
	if errors.Is(err, fs.ErrNotExist) {
		l.pending.file, err = l.dir.Create(pendingName)
	} else if err == nil {
		l.pending.file, err = l.dir.Open(pendingName)
	}
	if err != nil {
		return err
	}
	for slot := range slices.Chunk(content, slotBytes) {
		if r, ok := decodeSlot(slot); ok {
			l.addLocked(&r)
		}
	}
	_ = l.writeLocked() // The next flush tries again, and tells.
	if len(content) == 0 {
		return nil
	}
	return l.pending.file.Truncate(0)
}
