package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"syscall"
	"time"
)

const directRead = os.O_RDONLY | syscall.O_DIRECT

// scatter picks blocks at random: the same ones for the same seed.
func (n *noise) scatter(count int, seed uint64) []int64 {
	random, blocks := rand.New(rand.NewPCG(seed, 0)), make([]int64, count)
	for i := range blocks {
		blocks[i] = random.Int64N(n.blocks())
	}
	return blocks
}

func (n *noise) everyBlock() []int64 {
	blocks := make([]int64, n.blocks())
	for i := range blocks {
		blocks[i] = int64(i)
	}
	return blocks
}

// readBlocks checks each block, and returns the time that the reads took in all.
func (n *noise) readBlocks(ctx context.Context, path string, flag int, blocks []int64) (total time.Duration, err error) {
	err = n.with(path, flag, func(f *noiseFile) error {
		total, err = eachBlock(ctx, blocks, f.read)
		return err
	})
	return total, err
}

// rewriteBlocks returns the time that the writes and one fsync took in all.
func (n *noise) rewriteBlocks(ctx context.Context, path string, blocks []int64) (total time.Duration, err error) {
	err = n.with(path, os.O_WRONLY, func(f *noiseFile) error {
		writes, err := eachBlock(ctx, blocks, f.rewrite)
		sync, syncErr := timed(f.Sync)
		total = writes + sync
		return errors.Join(err, syncErr)
	})
	return total, err
}

func eachBlock(ctx context.Context, blocks []int64, access func(int64) (time.Duration, error)) (total time.Duration, err error) {
	for _, block := range blocks {
		took, err := access(block)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return 0, err
		}
		total += took
	}
	return total, nil
}
