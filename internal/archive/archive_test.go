package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/fault"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// encode writes entries whose data is all "x".
func encode(t testing.TB, entries ...Entry) []byte {
	var out bytes.Buffer
	must(t, Write(&out, func(visit func(*Entry) error) error {
		for _, e := range entries {
			e.Content = strings.NewReader(strings.Repeat("x", int(total(e.Data))))
			must(t, visit(&e))
		}
		return nil
	}, true))
	return out.Bytes()
}

func decode(archive []byte) (entries []Entry, err error) {
	err = FromTar(bytes.NewReader(archive))(func(e *Entry) error {
		e.Content = nil
		entries = append(entries, *e)
		return nil
	})
	return entries, err
}

// extremes has a value of each field that does not fit a ustar header.
func extremes() []Entry {
	past, future := time.Unix(-2, 25e7), time.Unix(1<<34, 1)
	entries := []Entry{
		{Name: Top, Mode: syscall.S_IFDIR | 0o1777, UID: 1 << 21, GID: 1<<32 - 2},
		{Name: strings.Repeat("\xff\n", 60), Mode: syscall.S_IFREG | 0o4755, Size: 3, Data: Whole(3), Xattrs: map[string]string{"user.=%3D": "\x00\n", "user.empty": ""}},
		{Name: "huge\xfe", Mode: syscall.S_IFREG, Size: 1 << 40, Data: []Extent{{512, 512}, {1 << 39, 1024}}},
		{Name: "link", Mode: syscall.S_IFLNK, Target: strings.Repeat("/\xe9", 100)},
		{Name: "hard", LinkTo: strings.Repeat("\xff\n", 60)},
		{Name: "socket", Mode: syscall.S_IFSOCK},
		{Name: "device", Mode: syscall.S_IFBLK, Device: 1<<32 - 1},
	}
	for i := range entries {
		entries[i].Atime, entries[i].Mtime = future, past
	}
	return entries
}

func TestExtremeEntriesRoundTrip(t *testing.T) {
	got, err := decode(encode(t, extremes()...))
	must(t, err)
	if diff := cmp.Diff(extremes(), got, cmpopts.EquateEmpty()); diff != "" {
		t.Error(diff)
	}
}

func TestAFileWithTooManyHolesKeepsItsBytes(t *testing.T) {
	const stride = 2100
	e := Entry{Name: "sieve", Mode: syscall.S_IFREG, Size: (maxExtents + 9) * stride}
	want := make([]byte, e.Size)
	for offset := int64(7); offset < e.Size; offset += stride {
		e.Data, want[offset] = append(e.Data, Extent{offset, 1}), 'x'
	}
	in := tar.NewReader(bytes.NewReader(encode(t, e)))
	_, err := in.Next()
	must(t, err)
	got := make([]byte, e.Size)
	if _, err := io.ReadFull(in, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("archive/tar reads other bytes, with error %v", err)
	}
}

func compressed(t testing.TB, plain []byte, format Format) []byte {
	stream := Compress(bytes.NewReader(plain), format)
	defer stream.Close()
	data, err := io.ReadAll(stream)
	must(t, err)
	return data
}

func TestEveryTruncationIsRefusedAndEveryPaddingAccepted(t *testing.T) {
	for format, stride := range map[Format]int{Tar: blockSize / 8, Gzip: 1, Zstd: 1} {
		whole := compressed(t, encode(t, extremes()[1:3]...), format)
		for length := 0; length < len(whole); length += stride {
			if _, err := decode(whole[:length]); !errors.Is(err, fault.Usage) {
				t.Fatalf("%s cut to %d of %d bytes: got %v", format, length, len(whole), err)
			}
		}
		for padding := range 12 {
			if entries, err := decode(append(whole, zeros[:padding]...)); err != nil || len(entries) != 2 {
				t.Fatalf("%s with %d zeros after it: got %d entries, %v", format, padding, len(entries), err)
			}
		}
	}
}

func TestASecondArchiveIsRefusedInAnyFormat(t *testing.T) {
	plain, formats := encode(t, extremes()[1]), []Format{Tar, Gzip, Zstd}
	for _, first := range formats {
		for _, second := range formats {
			_, err := decode(append(compressed(t, plain, first), compressed(t, plain, second)...))
			if !errors.Is(err, fault.Usage) || !strings.Contains(err.Error(), "one at a time") {
				t.Errorf("%s after %s: got %v", second, first, err)
			}
		}
	}
}

// withChecksums mends every header, so that a changed one gets past its checksum to the parsers.
func withChecksums(archive []byte) []byte {
	archive = bytes.Clone(archive)
	for block := range slices.Chunk(archive, blockSize) {
		if len(block) == blockSize && bytes.HasPrefix(block[magicField:], []byte("ustar")) {
			h := header{block: [blockSize]byte(block)}
			h.setChecksum()
			copy(block, h.block[:])
		}
	}
	return archive
}

// FuzzReader leaves decompression out, which is a library's and bounded by its window.
func FuzzReader(f *testing.F) {
	whole := encode(f, extremes()...)
	f.Add(whole)
	for _, format := range []string{"--format=gnu", "--format=pax --sparse-version=0.1"} {
		gnu := exec.CommandContext(f.Context(), "sh", "-ec", "for _ in 1 2 3 4 5; do truncate -s +64K file; echo >>file; done; tar -cSb1 --hole-detection=raw "+format+" file")
		gnu.Dir = f.TempDir()
		seed, err := gnu.Output()
		must(f, err)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		archive = withChecksums(archive)
		alloctest.Bound(t, len(archive), func() {
			_ = (&reader{in: bytes.NewReader(archive)}).each(func(e *Entry) error {
				if !filepath.IsLocal(e.Name) || e.LinkTo != "" && !filepath.IsLocal(e.LinkTo) {
					t.Fatalf("%q or %q leads out", e.Name, e.LinkTo)
				}
				var end int64
				for _, x := range e.Data {
					if x.Offset < end || x.End() <= x.Offset || x.End() > e.Size {
						t.Fatalf("the extents %v of %d bytes", e.Data, e.Size)
					}
					end = x.End()
				}
				return nil
			})
		})
	})
}
