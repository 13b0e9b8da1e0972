package archive

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/loamfs/loam/internal/fault"
)

// maxZstdWindow is what zstd --long uses.
const maxZstdWindow = 128 << 20

// Format is a shape that a tree can take on the host.
type Format string

// The formats.
const (
	Directory Format = "dir"
	Tar       Format = "tar"
	Gzip      Format = "gzip"
	Zstd      Format = "zstd"
)

var suffixes = map[string]Format{".tar": Tar, ".tar.gz": Gzip, ".tgz": Gzip, ".tar.zst": Zstd, ".tar.zstd": Zstd, ".tzst": Zstd}

// FormatFor returns the format that was asked for, or else the one that a destination's name implies.
func FormatFor(destination, asked string) (Format, error) {
	switch format := Format(asked); {
	case format == Directory && destination == "-":
		return "", fault.Usage.Errorf("a directory cannot go to standard output; name one, or choose another format")
	case format == Directory || format == Tar || format == Gzip || format == Zstd:
		return format, nil
	case asked != "":
		return "", fault.Usage.Errorf("unknown format %.40q; use dir, tar, gzip or zstd", asked)
	case destination == "-":
		return Tar, nil
	}
	name := strings.ToLower(destination)
	for suffix, format := range suffixes {
		if strings.HasSuffix(name, suffix) {
			return format, nil
		}
	}
	for _, suffix := range []string{".zip", ".xz", ".txz", ".bz2", ".gz", ".zst"} {
		if strings.HasSuffix(name, suffix) {
			return "", fault.Usage.Errorf("no %s file can be written; end the name in .tar, .tar.gz or .tar.zst, or give --format", suffix)
		}
	}
	return Directory, nil
}

// Compress returns a tar stream in a format. The caller closes it.
func Compress(tar io.Reader, format Format) io.ReadCloser {
	if format == Tar {
		return io.NopCloser(tar)
	}
	return pipe(func(w io.Writer) (err error) {
		var out io.WriteCloser
		if format == Gzip {
			out = gzip.NewWriter(w)
		} else if out, err = zstd.NewWriter(w); err != nil {
			return err
		}
		// A stream that failed gets no ending, so that nothing takes it for whole.
		if _, err := io.Copy(out, tar); err != nil {
			return err
		}
		return out.Close()
	})
}

// pipe returns what write writes, and then its error. The caller closes it.
func pipe(write func(io.Writer) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() { w.CloseWithError(write(w)) }()
	return r
}

var gzipMagic = []byte{0x1f, 0x8b}

// gzipMembers ends after the last member, where a gzip.Reader would fail on
// the zeros with which bsdtar pads what it writes to a pipe.
type gzipMembers struct {
	*gzip.Reader
	in *bufio.Reader
}

func (g gzipMembers) Read(p []byte) (int, error) {
	g.Multistream(false)
	n, err := g.Reader.Read(p)
	if errors.Is(err, io.EOF) {
		if next, _ := g.in.Peek(len(gzipMagic)); bytes.Equal(next, gzipMagic) {
			err = g.Reset(g.in)
		}
	}
	return n, err
}

func decompress(in *bufio.Reader) (io.ReadCloser, error) {
	magic, _ := in.Peek(4) // The tar reader reports what is too short.
	switch {
	case bytes.HasPrefix(magic, gzipMagic):
		member, err := gzip.NewReader(in)
		return gzipMembers{member, in}, err
	// pzstd starts with a skippable frame.
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}), bytes.Equal(magic, []byte{0x50, 0x2a, 0x4d, 0x18}):
		// With a magic number's worth of zeros added, padding of any length ends in ErrMagicMismatch.
		decoder, err := zstd.NewReader(io.MultiReader(in, bytes.NewReader(zeros[:4])), zstd.WithDecoderMaxWindow(maxZstdWindow))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	}
	return io.NopCloser(in), nil
}
