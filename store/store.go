// Package store is Loam's filesystem semantics, written once and knowing nothing
// of FUSE. A volume is a sealed tree under layers of recent changes, each of
// which reached the journal before its caller was answered.
//
// Permissions are the kernel's to check. Failures that a program may cause are
// syscall.Errno values. The package is part of the daemon, not a Go API: use package client.
package store

import (
	"sync"
	"sync/atomic"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/tree"
)

// Limits, which match ext4's where it has one.
const (
	MaxName      = 255
	maxFileSize  = 16 << 40
	maxTarget    = 4095
	maxHardLinks = 65000
)

// Store is what all volumes of a home share.
type Store struct {
	blobs  *cas.Store
	forest *tree.Forest
	// dirty is the memory of all unsealed layers.
	dirty      atomic.Int64
	takingOver atomic.Bool
	finishing  sync.WaitGroup // the replacements that an earlier worker began
}

// New returns a store over blobs.
func New(blobs *cas.Store) *Store { return &Store{blobs: blobs, forest: tree.NewForest(blobs)} }

// State is a sealed volume. The zero State is an empty one.
type State struct {
	Root cas.Ref `cbor:"1,keyasint"`
	// NextIno is above every inode number that the volume has used.
	NextIno Ino   `cbor:"2,keyasint"`
	Bytes   int64 `cbor:"3,keyasint"`
	// Inodes counts each name of a file, as tmpfs does, so that a quota bounds hard links too.
	Inodes int64 `cbor:"4,keyasint"`
}

// totals are the parts of a State that every change keeps current.
type totals struct {
	nextIno       Ino
	bytes, inodes int64
}

func (s State) totals() totals { return totals{s.NextIno, s.Bytes, s.Inodes} }

func (t totals) state(root cas.Ref) State { return State{root, t.nextIno, t.bytes, t.inodes} }
