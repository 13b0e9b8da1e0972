package catalog

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// shelf is one book in a home, with what it should hold.
type shelf struct {
	*testing.T
	home    disk.Dir
	key     *keys.Key
	catalog *Catalog
	book    *Book
	want    map[string]string
}

func newShelf(t *testing.T, home string) *shelf {
	s := &shelf{T: t, home: disk.At(home), want: map[string]string{}}
	ring, err := keys.Open(disk.At(t.TempDir()), true)
	s.must(err)
	s.key, err = ring.Ensure("tenant", "")
	s.must(err)
	s.open()
	t.Cleanup(s.close)
	return s
}

func (s *shelf) must(err error) {
	if s.Helper(); err != nil {
		s.Fatal(err)
	}
}

func (s *shelf) open() {
	streams, err := s.home.Sub("streams")
	s.must(err)
	s.catalog, err = Open(s.home.Path("index"), streams, slog.New(slog.DiscardHandler))
	s.must(err)
	s.book = s.catalog.Book(s.key, StreamID{1})
}

func (s *shelf) close()  { s.must(errors.Join(s.book.Close(), s.catalog.Close())) }
func (s *shelf) reopen() { s.close(); s.open() }

// set gives a range of facts a value, or with none deletes them.
func (s *shelf) set(from, to int, value string) {
	s.must(s.book.Update(func(tx *Tx) error {
		for i := from; i < to; i++ {
			if key := fmt.Sprint(i); value == "" {
				tx.Delete("table", "", key)
				delete(s.want, key)
			} else {
				s.want[key] = key + " " + value
				tx.Put("table", "", key, s.want[key])
			}
		}
		return nil
	}))
}

func (s *shelf) verify(upTo int) {
	s.Helper()
	for i := range upTo {
		var got string
		if _, err := s.book.Get("table", "", fmt.Sprint(i), &got); err != nil || got != s.want[fmt.Sprint(i)] {
			s.Fatalf("fact %d is %q: %v", i, got, err)
		}
	}
	all := map[string]string{}
	s.must(s.book.Scan("table", "", func(decode func(any) error) error {
		var value string
		err := decode(&value)
		all[strings.Fields(value)[0]] = value
		return err
	}))
	if !maps.Equal(all, s.want) {
		s.Fatalf("a scan finds %d of %d facts, or other values", len(all), len(s.want))
	}
}

// flip changes the byte that lies a share of the way into a file, in place.
func (s *shelf) flip(path string, share float64) {
	content, err := os.ReadFile(path)
	s.must(err)
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	s.must(err)
	at := int(share * float64(len(content)-1))
	_, err = file.WriteAt([]byte{^content[at]}, int64(at))
	s.must(errors.Join(err, file.Close()))
}

func (s *shelf) newestTable() string {
	tables, _ := filepath.Glob(s.home.Path("index/*.sst"))
	return tables[len(tables)-1]
}

// Badger hides a bad block, and would give the older values that lie below it.
func TestDamageToTheIndexNeverChangesAnAnswer(t *testing.T) {
	const facts = 150
	for _, share := range []float64{0, 0.3, 0.6, 0.99, 0.9998, 1} {
		for _, whileOpen := range []bool{false, true} {
			s := newShelf(t, t.TempDir())
			s.set(0, facts, "old")
			s.reopen()
			s.set(0, facts, "new")
			s.set(0, facts/3, "")
			if s.reopen(); whileOpen {
				s.verify(facts)
			}
			if s.flip(s.newestTable(), share); !whileOpen {
				s.reopen()
			}
			s.verify(facts)
		}
	}
}

func TestATableThatShrinksUnderItsMappingIsNoCrash(t *testing.T) {
	s := newShelf(t, t.TempDir())
	s.set(0, 100, "value")
	s.reopen()
	s.must(os.Truncate(s.newestTable(), 0))
	s.verify(100)
}

func TestTablesAreCompactedAfterWrites(t *testing.T) {
	s := newShelf(t, t.TempDir())
	for i := range fewTables + 2 {
		s.set(i, i+10, fmt.Sprint("round ", i))
		s.reopen()
	}
	if tables, _ := filepath.Glob(s.home.Path("index/*.sst")); len(tables) >= fewTables {
		t.Fatalf("there are %d tables", len(tables))
	}
	s.verify(20)
}

func TestADamagedStreamIsRewrittenFromTheIndexOnly(t *testing.T) {
	s := newShelf(t, t.TempDir())
	s.set(0, 50, "first")
	s.set(10, 20, "")
	s.close()
	s.must(os.CopyFS(s.home.Path("stale"), os.DirFS(s.home.Path("index"))))
	s.open()
	s.flip(s.catalog.Path(s.book.id), 0.3)
	if _, err := s.book.Facts(); !errors.Is(err, fault.Damaged) {
		t.Fatalf("the damage passed: %v", err)
	}
	s.must(s.book.Rewrite())
	s.set(40, 60, "second")
	s.close()
	s.must(errors.Join(os.RemoveAll(s.home.Path("index")), s.home.Rename("stale", "index")))
	s.open()
	s.verify(60)

	s.flip(s.catalog.Path(s.book.id), 0.3)
	if s.catalog.Reset(); s.book.Rewrite() == nil {
		t.Fatal("a stream was rewritten from an empty index")
	}
}

func TestTheIndexWorksOnAFullDisk(t *testing.T) {
	home := t.TempDir()
	if err := syscall.Mount("tmpfs", home, "tmpfs", 0, "size=48m"); err != nil {
		t.Fatalf("mount a small filesystem, which needs root: %v", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(home, syscall.MNT_DETACH) })
	s := newShelf(t, home)
	// fill leaves room for the stream alone.
	fill := func(leave int64) {
		s.must(s.home.Remove("filler"))
		s.must(os.WriteFile(s.home.Path("filler"), make([]byte, s.home.Room()-leave), 0o600))
	}
	s.set(0, 1500, "stored")
	s.reopen()
	s.set(0, 10, "in Badger's log")
	fill(256 << 10)
	s.set(1000, 3000, "waiting")
	s.set(500, 1200, "")
	s.verify(3000)
	for _, lose := range []string{"nothing", "index"} {
		s.close()
		s.must(os.RemoveAll(s.home.Path(lose)))
		fill(0)
		s.open()
		s.verify(3000)
	}
	s.must(s.home.Remove("filler"))
	s.set(0, 1, "with room again")
	if s.verify(3000); s.catalog.waiting.Len() > 0 || !s.catalog.db.writable() {
		t.Fatal("the index stays in memory")
	}
}

func FuzzStreamRecord(f *testing.F) {
	encoded, _ := Marshal(record{Number: 1, Changes: []Entry{{Key: make([]byte, factKeySize), Value: []byte{1}}, {Key: make([]byte, factKeySize)}}})
	f.Add(encoded)
	f.Fuzz(func(t *testing.T, encoded []byte) {
		sum, known := tally{values: map[string][]byte{}}, digests{}
		alloctest.Bound(t, len(encoded), func() {
			if first, again := sum.add(encoded, 0), sum.add(encoded, 0); first == nil && again == nil {
				t.Fatal("a record was taken twice")
			}
		})
		for key, value := range sum.values {
			known.add([]byte(key), digestOf([]byte(key), value))
		}
		_ = Unmarshal(encoded, new(progress))
	})
}
