package fs

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	// maxDeaths is how many workers in a row may die over one request before it fails instead.
	maxDeaths = 3
	// notifierPatience bounds the wait for a dead worker's helper, whose process id could have been reused.
	notifierPatience = time.Minute
)

// lastChance lets one request at a time make its last attempt, so that a death then is that request's doing.
var lastChance sync.Mutex

// inherit returns the requests that a dead worker left unanswered, and perhaps some that came since.
func (c *Conn) inherit() ([]*request, error) {
	if !c.session.canResend() {
		return c.inheritFromDesk(), nil
	}
	if _, err := unix.Write(c.device, notification(fuse.NOTIFY_RESEND, nil)); err != nil {
		return nil, fmt.Errorf("ask the kernel to resend: %w", err)
	}
	if ready, err := unix.Poll([]unix.PollFd{{Fd: int32(c.device), Events: unix.POLLIN}}, 0); ready == 0 && err == nil {
		return nil, nil
	}
	buffer := make([]byte, bufferBytes)
	prefault(buffer)
	// The kernel puts them first in its queue, but mixes in the messages that need no reply.
	for requests := []*request(nil); ; {
		switch length, errno := transfer(unix.SYS_READ, c.device, buffer); errno {
		case 0:
			r := &request{in: append(make([]byte, 0, length+blockSize), buffer[:length]...)}
			r.begin(c, length)
			if requests = append(requests, r); !r.resent && r.needsReply() {
				return requests, nil
			}
		case unix.EINTR, unix.ENOENT:
		case unix.EAGAIN:
			return requests, nil
		default:
			return nil, fmt.Errorf("read the resent requests: %w", errno)
		}
	}
}

func (r *request) needsReply() bool {
	opcode := r.header.Opcode
	return opcode != opForget && opcode != opBatchForget && opcode != opInterrupt
}

// prefault makes a buffer safe to read a request into. If the worker is killed
// while that read waits for a page, the kernel fails the request with EIO.
func prefault(buffer []byte) {
	for i := 0; i < len(buffer); i += blockSize {
		buffer[i] = 0
	}
}

// answerInherited answers one request after another, so that most that were
// merely beside a deadly one are done with before it strikes again.
func (c *Conn) answerInherited(requests []*request) {
	out := make([]byte, bufferBytes)
	for _, r := range requests {
		if r.out = out; r.resent {
			r.answerAgain()
		} else {
			r.answer()
		}
	}
}

func (r *request) answerAgain() {
	key := r.number() | suspectBit
	defer r.session.dropNote(key, math.MaxUint64)
	r.changes = r.external == nil // Whatever becomes of it, its journalled result can go.
	deaths, _ := r.session.note(key)
	if deaths = max(deaths, 1); r.pool.AfterKill {
		deaths = 0
	}
	if deaths >= maxDeaths {
		r.pool.log.Error("a request fails, since workers keep dying over it", "mount", r.config.MountPoint, "opcode", r.header.Opcode, "deaths", deaths)
		r.reply(syscall.EIO)
		return
	}
	if deaths == maxDeaths-1 {
		lastChance.Lock()
		defer lastChance.Unlock()
	}
	r.session.setNote(key, deaths+1) // In advance, since a death leaves no time.
	r.answer()
}

// awaitNotifier covers a restore whose worker died before its helper had told the kernel everything.
func (c *Conn) awaitNotifier() {
	header := c.session.header
	if header.notifier == 0 {
		return
	}
	process, err := unix.PidfdOpen(int(header.notifier), 0)
	if err != nil {
		c.session.notified() // It has finished.
		return
	}
	c.volume.FinishReplacement(func() {
		exit := []unix.PollFd{{Fd: int32(process), Events: unix.POLLIN}}
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			_, err = unix.Poll(exit, int(notifierPatience.Milliseconds()))
		}
		_ = unix.Close(process)
		c.session.notified()
	})
}
