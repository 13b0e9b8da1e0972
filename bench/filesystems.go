package main

import (
	"context"
	"errors"
	"os"
	"slices"
)

// A filesystem is a column of a comparison.
type filesystem struct {
	name string
	// use makes a new, empty place, works in it and removes it.
	use func(ctx context.Context, work func(place) error) error
}

// A place is an empty directory to work in.
type place struct {
	dir    string
	daemon *daemon // nil unless Loam serves it
}

// The positions of the filesystems that every comparison has.
const (
	onDisk = iota
	onOverlay
	onLoam
)

const mainSandbox = "main"

func (b *bench) filesystems(ctx context.Context) ([]filesystem, error) {
	disk, err := b.diskType(ctx)
	return append([]filesystem{
		onDisk:    directory(disk, b.dir),
		onOverlay: {"fuse-overlayfs", b.useOverlay},
		onLoam:    {"Loam", b.useLoam},
	}, b.others...), err
}

func directory(name, parent string) filesystem {
	return filesystem{name, func(_ context.Context, work func(place) error) error {
		return withScratch(parent, func(s *scratch) error { return work(place{dir: s.dir}) })
	}}
}

func (b *bench) useOverlay(ctx context.Context, work func(place) error) error {
	return withScratch(b.dir, func(s *scratch) (err error) {
		for _, name := range []string{"lower", "upper", "work", "merged"} {
			err = errors.Join(err, os.Mkdir(s.path(name), 0o755))
		}
		if err != nil {
			return err
		}
		err = shell{dir: s.dir}.run(context.WithoutCancel(ctx), "fuse-overlayfs", "-o", "lowerdir=lower,upperdir=upper,workdir=work", s.path("merged"))
		if err != nil {
			return err
		}
		return work(place{dir: s.path("merged")})
	})
}

func (b *bench) useLoam(ctx context.Context, work func(place) error) error {
	return withScratch(b.dir, func(s *scratch) error {
		d, workspace, err := b.startSandbox(ctx, s, mainSandbox)
		if err != nil {
			return err
		}
		return work(place{workspace, d})
	})
}

// rotated starts a list at another item in each round, so that none always goes first.
func rotated[T any](items []T, round int) []T {
	first := round % len(items)
	return slices.Concat(items[first:], items[:first])
}
