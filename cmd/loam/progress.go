package main

import (
	"context"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/term"

	"github.com/loamfs/loam/client"
)

// redrawEvery is also how long a command can take without showing any progress.
const redrawEvery = 150 * time.Millisecond

// A progress is one line on a terminal that shows work under way. A nil one shows nothing.
type progress struct {
	bar  *mpb.Bar
	note atomic.Pointer[string]
	end  func()
}

// withProgress shows that an action is at work, where the daemon cannot tell how far it is.
func withProgress(doing string, action func(*invocation, *client.Client) error) func(*invocation, *client.Client) error {
	return interruptible(func(in *invocation, c *client.Client) error {
		defer in.startProgress(doing, 0).stop()
		return action(in, c)
	})
}

// startProgress draws a bar if the total of bytes is known, and else a spinner.
// The line goes when the result is printed, or the command is interrupted.
func (in *invocation) startProgress(doing string, total int64) *progress {
	if !in.watched() || os.Getenv("TERM") == "dumb" || isPipe(in.stdout) {
		return nil
	}
	p := &progress{}
	amount := decor.Any(func(s decor.Statistics) string {
		switch note := p.note.Load(); {
		case note != nil:
			return *note + "  "
		case total > 0:
			return size(s.Current) + " of " + size(total) + "  "
		case s.Current > 0:
			return size(s.Current) + "  "
		}
		return ""
	})
	var style mpb.BarFillerBuilder = mpb.SpinnerStyle("|", "/", "-", `\`)
	width := 1
	if total > 0 {
		style, width = mpb.BarStyle(), 30
	}
	lines := mpb.New(mpb.WithOutput(in.App.ErrWriter), mpb.WithRefreshRate(redrawEvery))
	p.bar = lines.New(0, style, mpb.BarWidth(width), mpb.PrependDecorators(decor.Name(doing)), mpb.AppendDecorators(amount, decor.Elapsed(decor.ET_STYLE_GO)))
	p.bar.SetTotal(total, false) // So the last byte does not end the bar: the daemon has yet to answer.
	p.end = sync.OnceFunc(func() {
		p.bar.Abort(true)
		lines.Wait()
	})
	context.AfterFunc(in.ctx, p.end)
	in.progress = p
	return p
}

// watched reports whether a person reads the errors.
func (in *invocation) watched() bool { return !in.Bool("json") && isTerminal(in.App.ErrWriter) }

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// isPipe finds a pipeline, whose other commands may be writing to the same terminal.
func isPipe(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&(fs.ModeNamedPipe|fs.ModeSocket) != 0
}

func (p *progress) stop() {
	if p != nil {
		p.end()
	}
}

// counting returns a reader whose bytes move the line.
func (p *progress) counting(r io.Reader) io.Reader {
	if p == nil {
		return r
	}
	return io.TeeReader(r, p)
}

func (p *progress) Write(data []byte) (int, error) {
	p.bar.IncrBy(len(data))
	return len(data), nil
}

// follow shows what describe returns, again and again until ctx ends.
func (p *progress) follow(ctx context.Context, describe func() (note string, ok bool)) {
	for p != nil {
		select {
		case <-ctx.Done():
			return
		case <-time.After(redrawEvery):
		}
		if note, ok := describe(); ok {
			p.note.Store(&note)
		}
	}
}
