package scan

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/store"
)

// File is an entry of a volume that does not change, of any type.
type File struct {
	Path   string
	Volume *store.Volume
	Attr   store.Attr
}

// Secrets finds the credentials in a file's name, and in its content or its link's target.
// It stops soon after it has enough.
func (f File) Secrets(ctx context.Context, enough int) (findings []client.Finding, err error) {
	// Other text is searched as if in a file with no name, so that no rule for one format applies.
	found, err := findSecrets(ctx, "", strings.NewReader(path.Base(f.Path)), enough)
	for i := range found {
		found[i].line = 0
	}
	var more []secret
	switch {
	case err != nil:
	case f.Attr.Type() == syscall.S_IFREG:
		more, err = f.searchContent(ctx, enough)
	case f.Attr.Type() == syscall.S_IFLNK:
		var target string
		if target, err = f.Volume.Readlink(f.Attr.Ino); err == nil {
			more, err = findSecrets(ctx, "", strings.NewReader(target), enough)
		}
	}
	if err != nil {
		return nil, f.failed(err)
	}
	for _, s := range append(found, more...) {
		findings = append(findings, client.Finding{Kind: client.FindingSecret, Rule: s.rule.ID, Line: s.line})
	}
	return f.place(slices.Compact(findings)...), nil
}

// searchContent reads a file that says it is UTF-16 as bytes too, or two bytes could hide all that follows.
func (f File) searchContent(ctx context.Context, enough int) ([]secret, error) {
	var mark [2]byte
	if _, err := f.Volume.ReadAt(f.Attr.Ino, mark[:], 0); err != nil {
		return nil, err
	}
	found, err := findSecrets(ctx, f.Path, &denseReader{File: f}, enough)
	if err != nil || mark != [2]byte{0xff, 0xfe} && mark != [2]byte{0xfe, 0xff} {
		return found, err
	}
	decoded, err := findSecrets(ctx, f.Path, asText(bufio.NewReaderSize(&denseReader{File: f}, block)), enough)
	return append(found, decoded...), err
}

func asText(content io.Reader) io.Reader {
	return transform.NewReader(content, unicode.BOMOverride(transform.Nop))
}

// place gives findings the file's path.
func (f File) place(findings ...client.Finding) []client.Finding {
	if len(findings) > 0 {
		shown := strings.ToValidUTF8(Redact(f.Path), "\uFFFD")
		for i := range findings {
			findings[i].Path = shown
		}
	}
	return findings
}

func (f File) failed(err error) error { return fmt.Errorf("scan %.300q: %w", Redact(f.Path), err) }

// Redact returns a path without the names in it that hold a credential.
func Redact(path string) string {
	names := strings.Split(path, "/")
	for i, name := range names {
		if found, err := findSecrets(context.Background(), "", strings.NewReader(name), 1); err != nil || len(found) > 0 {
			names[i] = "[redacted]"
		}
	}
	return strings.Join(names, "/")
}

// A denseReader reads a file with its holes cut short, since a terabyte of them costs nothing to make.
type denseReader struct {
	File
	at, stop int64
}

func (r *denseReader) Read(out []byte) (n int, err error) {
	if r.at == r.Attr.Size {
		return 0, io.EOF
	}
	if r.at == r.stop {
		if err := r.skipHole(); err != nil {
			return 0, err
		}
	}
	n, err = r.Volume.ReadAt(r.Attr.Ino, out[:min(int64(len(out)), r.stop-r.at)], r.at)
	if r.at += int64(n); err != nil {
		err = fmt.Errorf("at byte %d: %w", r.at, err) // Wrapped, so that no failure passes for the end.
	}
	return n, err
}

// skipHole leaves a character's worth of zeros, and skips an even number so that UTF-16 stays aligned.
func (r *denseReader) skipHole() error {
	if r.stop = r.Attr.Size; r.Attr.Allocated == r.Attr.Size {
		return nil
	}
	data, err := r.Volume.Seek(r.Attr.Ino, r.at, unix.SEEK_DATA)
	if errors.Is(err, syscall.ENXIO) {
		data, err = r.Attr.Size, nil
	} else if err == nil {
		r.stop, err = r.Volume.Seek(r.Attr.Ino, data, unix.SEEK_HOLE)
	}
	r.at += max(data-r.at-3, 0) &^ 1
	return err
}
