package main

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"syscall"
	"time"
)

const blockSize = 4 * kib

// noise is the content of a file that can be neither compressed nor deduplicated. Any block of it
// can be computed again, so reads are checked without keeping a copy.
type noise struct {
	size     int64
	key      cipher.Block
	rewrites map[int64]uint64 // how often each block was replaced
}

func newNoise(size int64) (*noise, error) {
	key, err := aes.NewCipher([]byte(rand.Text())[:16])
	return &noise{size, key, map[int64]uint64{}}, err
}

func (n *noise) clone() *noise { return &noise{n.size, n.key, maps.Clone(n.rewrites)} }

func (n *noise) blocks() int64 { return n.size / blockSize }

// fill computes the bytes from the start of a block on, in that block's current version.
func (n *noise) fill(buf []byte, block int64) {
	counter := binary.BigEndian.AppendUint64(nil, n.rewrites[block])
	counter = binary.BigEndian.AppendUint64(counter, uint64(block)*blockSize/aes.BlockSize)
	clear(buf)
	cipher.NewCTR(n.key, counter).XORKeyStream(buf, buf)
}

// create writes the whole file and syncs it. No block may have been rewritten yet.
func (n *noise) create(ctx context.Context, path string) (err error) {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	buf := make([]byte, mib)
	for offset := int64(0); offset < n.size; offset += mib {
		n.fill(buf, offset/blockSize)
		_, err := file.Write(buf[:min(mib, n.size-offset)])
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
	}
	return file.Sync()
}

// A noiseFile reads and writes single blocks, and times only the system calls.
type noiseFile struct {
	*os.File
	content  *noise
	buf      []byte // aligned for O_DIRECT
	expected []byte
}

// with opens a file that holds this content for the length of the work.
func (n *noise) with(path string, flag int, work func(*noiseFile) error) (err error) {
	buf, err := syscall.Mmap(-1, 0, blockSize, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, syscall.Munmap(buf)) }()
	file, err := os.OpenFile(path, flag, 0)
	if err != nil {
		return err
	}
	return errors.Join(work(&noiseFile{file, n, buf, make([]byte, blockSize)}), file.Close())
}

func (f *noiseFile) read(block int64) (time.Duration, error) {
	took, err := timed(func() error {
		_, err := f.ReadAt(f.buf, block*blockSize)
		return err
	})
	f.content.fill(f.expected, block)
	if err == nil && !bytes.Equal(f.buf, f.expected) {
		err = fmt.Errorf("block %d of %s is not what was written", block, f.Name())
	}
	return took, err
}

func (f *noiseFile) rewrite(block int64) (time.Duration, error) {
	f.content.rewrites[block]++
	f.content.fill(f.buf, block)
	return timed(func() error {
		_, err := f.WriteAt(f.buf, block*blockSize)
		return err
	})
}
