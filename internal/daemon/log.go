package daemon

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"

	"github.com/loamfs/loam/internal/fault"
)

// logTo returns a log that gives only the code of the errors whose messages name users and sandboxes.
func logTo(out io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
		err, _ := attr.Value.Any().(error)
		for _, kind := range []fault.Kind{fault.Conflict, fault.NotFound} {
			if errors.Is(err, kind) {
				return slog.String("code", string(kind))
			}
		}
		return attr
	}}))
}

var (
	logField = regexp.MustCompile(`(\w+)=("(?:[^"\\\n]|\\.)*"|\S+)`)
	// freeText matches the fields that may hold what a user chose. The rest are fixed words, numbers and opaque ids.
	freeText = regexp.MustCompile(`^(error|cause|path|source|first)$`)
)

// scrubLog blanks the free text in a detached daemon's log: all of it, since a line need not say whose it is.
// The older file comes last, because the newer may become it meanwhile.
func (o Options) scrubLog() error {
	path := filepath.Join(o.Home, logName)
	return errors.Join(scrub(path), scrub(path+".1"))
}

// scrub writes in place, which needs no free space and leaves alone what is appended meanwhile.
func scrub(path string) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	if err != nil {
		return err
	}
	for _, at := range logField.FindAllSubmatchIndex(text, -1) {
		if key, value := text[at[2]:at[3]], text[at[4]:at[5]]; freeText.Match(key) {
			copy(value, bytes.Repeat([]byte("-"), len(value)))
		}
	}
	_, err = file.WriteAt(text, 0)
	return errors.Join(err, file.Sync())
}

func newLog() *slog.Logger { return logTo(os.Stderr) }
