// Package blobtest gives tests a real blob store in a temporary directory.
package blobtest

import (
	"errors"
	"log/slog"
	"math/rand/v2"
	"testing"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
)

// Home is the layers below a volume.
type Home struct {
	Dir   disk.Dir
	Ring  *keys.Ring
	Blobs *cas.Store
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
	h.Blobs, err = cas.Open(h.Sub("packs"), h.Ring, h.index, log)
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
