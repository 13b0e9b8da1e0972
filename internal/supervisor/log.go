package supervisor

import (
	"bufio"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// logVariable gives a detached daemon and its workers the path of their log.
	logVariable = "LOAM_DETACHED_LOG"
	// maxLogBytes bounds the log, and the one older file that is kept.
	maxLogBytes = 8 << 20
	olderSuffix = ".1"
	// maxLogLine is the longest line that is never split between the two files.
	maxLogLine = 64 << 10
	// lastWords is how long a helper that outlives the last worker may put off the daemon's end.
	lastWords = time.Second
)

// A boundedLog is the log of a detached daemon. Workers write into a pipe, which
// bounds their panics and their helpers too. The supervisor's own standard error
// is the file itself, since nobody would be left to copy its panic.
type boundedLog struct {
	path    string
	in, out *os.File // the pipe's ends
	drained chan struct{}
	mu      sync.Mutex
}

func startLog(path string) (*boundedLog, error) {
	out, in, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	l := &boundedLog{path: path, in: in, out: out, drained: make(chan struct{})}
	go func() {
		defer close(l.drained)
		for lines := bufio.NewReaderSize(out, maxLogLine); ; {
			line, err := lines.ReadSlice('\n')
			l.write(line)
			if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
				return
			}
		}
	}()
	return l, nil
}

// write drops what the disk does not take: a worker must never wait for its log.
func (l *boundedLog) write(line []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if logTo(l.path, len(line)) == nil {
		_, _ = os.Stderr.Write(line)
	}
}

func (l *boundedLog) close() {
	_ = l.in.Close()
	_ = l.out.SetReadDeadline(time.Now().Add(lastWords)) // A pipe always takes one.
	<-l.drained
	_ = l.out.Close()
}

// logTo points this process's output at the log, which has room for so many bytes.
func logTo(path string, room int) error {
	file, err := openLog(path, room)
	if err != nil {
		return err
	}
	defer file.Close()
	return errors.Join(unix.Dup3(int(file.Fd()), syscall.Stdout, 0), unix.Dup3(int(file.Fd()), syscall.Stderr, 0))
}

// openLog goes by the path each time, so the log may be deleted or moved by anyone.
func openLog(path string, room int) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && info.Size()+int64(room) > maxLogBytes {
		if err := os.Rename(path, path+olderSuffix); err != nil {
			return nil, err
		}
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
}
