package records

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"

	"github.com/loamfs/loam/internal/disk"
)

// A system call for each small record would be a third of a small write's time. So
// a busy log gathers its frames in a stage: a mapped part of the same file, which
// outlives the process as any written page does.
//
//	stage: stageMagic[8] origin[8] frames[stageBytes]
//
// The frames belong at the offset origin and on, and go there before any sync.
// Whatever else the stage holds fails to authenticate.
const (
	stageMagic  = "\xff\xff\xff\xffhold"
	stageHeader = len(stageMagic) + 8
	stageBytes  = 128 << 10

	// Staging starts after stageAfter appends without a sync, and takes frames up to maxStaged.
	stageAfter = 32
	maxStaged  = stageBytes / 4
)

type stage struct {
	at      int64 // where it is in the file, or zero if there is none
	mapping disk.Mapping
	appends int    // since the last sync
	frames  []byte // a copy of what it holds, which ends at the log's end
}

// writeLocked puts a frame or a mark at the end. A failure leaves the end where
// it was, so that the next one covers the fragment.
func (l *Log) writeLocked(data []byte, mayStage bool) (err error) {
	s := &l.stage
	if mayStage = mayStage && s.mapping != nil && len(data) <= maxStaged; !mayStage || len(s.frames)+len(data) > stageBytes {
		if err := l.unstageLocked(); err != nil {
			return err
		}
	}
	if !mayStage {
		_, err = l.file.WriteAt(data, l.end)
	} else {
		err = s.add(data, l.end)
	}
	if err == nil {
		l.end += int64(len(data))
	}
	return err
}

func (s *stage) add(frame []byte, end int64) error {
	if len(s.frames) == 0 {
		if _, err := s.mapping.WriteAt(binary.BigEndian.AppendUint64(s.frames, uint64(end)), s.at+int64(len(stageMagic))); err != nil {
			return err
		}
	}
	_, err := s.mapping.WriteAt(frame, s.at+int64(stageHeader+len(s.frames)))
	if err == nil {
		s.frames = append(s.frames, frame...)
	}
	return err
}

// unstageLocked writes the staged frames to their place.
func (l *Log) unstageLocked() error {
	if frames := l.stage.frames; len(frames) > 0 {
		if _, err := l.file.WriteAt(frames, l.end-int64(len(frames))); err != nil {
			return err
		}
		l.stage.frames = frames[:0]
	}
	return nil
}

// busyLocked counts an append, and reports whether there are enough for the stage. A log can do without one.
func (l *Log) busyLocked() bool {
	s := &l.stage
	if s.appends++; s.appends == stageAfter && s.at == 0 && l.end > 0 {
		empty, at := make([]byte, stageHeader+stageBytes), l.end
		copy(empty, stageMagic)
		if l.writeLocked(empty, false) == nil {
			s.at = at
			if mapping, err := l.file.Map(l.end); err == nil {
				s.mapping, s.frames = mapping, empty[:0]
			}
		}
	}
	return s.appends >= stageAfter
}

func (s *stage) close() (err error) {
	if s.mapping != nil {
		err = s.mapping.Close()
	}
	s.mapping, s.frames = nil, nil
	return err
}

// staged passes the records that the stage has for the reader's offset, and returns their frames.
func (r *reader) staged(file io.ReaderAt) ([]byte, error) {
	if r.stageAt == 0 {
		return nil, nil
	}
	content := make([]byte, stageHeader+stageBytes)
	if _, err := file.ReadAt(content, r.stageAt); err != nil {
		return nil, err
	}
	start := r.end
	skip := uint64(start) - binary.BigEndian.Uint64(content[len(stageMagic):])
	if skip >= stageBytes {
		return nil, nil
	}
	frames := content[stageHeader:][skip:]
	err := r.frames(bufio.NewReader(bytes.NewReader(frames)), start+int64(len(frames)))
	if errors.Is(err, errUnreadable) {
		err = nil
	}
	return frames[:r.end-start], err
}
