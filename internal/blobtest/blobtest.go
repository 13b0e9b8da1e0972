// Package blobtest gives tests a real blob store in a temporary directory.
package blobtest

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// Home is the layers below a volume.
type Home struct {
	Dir   disk.Dir
	Ring  *keys.Ring
	Blobs *cas.Store
	// Bucket and CacheBytes take effect when the home is opened.
	Bucket     objects.Store
	CacheBytes int64

	index *catalog.Catalog
	t     testing.TB
}

// New returns an empty home that closes with the test.
func New(t testing.TB) *Home {
	h := &Home{Dir: disk.At(t.TempDir()), t: t}
	h.open()
	t.Cleanup(h.close)
	return h
}

// Join gives the home a bucket.
func (h *Home) Join(bucket objects.Store, cacheBytes int64) {
	h.Reopen(func() { h.Bucket, h.CacheBytes = bucket, cacheBytes })
}

// Elsewhere returns another host's home, which has only this one's keys and bucket.
func (h *Home) Elsewhere() *Home {
	other := &Home{Dir: disk.At(h.t.TempDir()), Bucket: h.Bucket, CacheBytes: h.CacheBytes, t: h.t}
	h.check(os.CopyFS(other.Dir.Path("keys"), os.DirFS(h.Dir.Path("keys"))))
	other.open()
	h.t.Cleanup(other.close)
	return other
}

// Sub returns a directory of the home.
func (h *Home) Sub(name string) disk.Dir {
	dir, err := h.Dir.Sub(name)
	h.check(err)
	return dir
}

// Key returns a user's key.
func (h *Home) Key(user string) *keys.Key {
	key, err := h.Ring.Ensure("tenant", user)
	h.check(err)
	return key
}

// Reopen closes the home, calls meanwhile, and opens it with empty caches.
func (h *Home) Reopen(meanwhile func()) {
	h.close()
	meanwhile()
	h.open()
}

func (h *Home) open() {
	var err error
	log := slog.New(slog.DiscardHandler)
	h.Ring, err = keys.Open(h.Sub("keys"), true)
	h.check(err)
	h.index, err = catalog.Open(h.Dir.Path("index"), h.Sub("streams"), log)
	h.check(err)
	if h.Bucket == nil {
		h.Blobs, err = cas.Open(h.Sub("packs"), h.Ring, h.index, log)
	} else {
		h.Blobs, err = cas.OpenWithRemote(h.Sub("packs"), h.Ring, h.index, log, cas.Remote{Objects: h.Bucket, Dir: h.Sub("cache"), CacheBytes: h.CacheBytes, Drops: noDrops{}})
	}
	h.check(err)
}

func (h *Home) close() { h.check(errors.Join(h.Blobs.Close(), h.index.Close())) }

func (h *Home) check(err error) {
	if err != nil {
		h.t.Helper()
		h.t.Fatal(err)
	}
}

// Noise returns incompressible bytes that depend only on the seed.
func Noise(seed byte, length int) []byte {
	out := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(out)
	return out
}

// noDrops stands for a bucket that nobody has collected.
type noDrops struct{}

func (noDrops) Count(*keys.Key) (uint64, error) { return 0, nil }
func (noDrops) Packs(*keys.Key) ([]byte, error) { return nil, nil }
