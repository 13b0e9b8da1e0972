package main

import (
	"context"
)

// The ways to save a tree at ./src without Loam. Each is durable when it returns.
const (
	saveByCopy   = `cp --archive --reflink=never src saved; sync --file-system saved`
	saveByTar    = `tar --create --zstd --file saved.tar.zst src; sync saved.tar.zst`
	saveByRestic = `restic --quiet --repo repository --cache-dir restic-cache backup src`
)

// diskTree unpacks the Go tree on the disk and makes restic's first backup of it, in ./repository.
func (b *bench) diskTree(ctx context.Context, s *scratch) (shell, error) {
	dir, err := s.mkdir("disk")
	if err != nil {
		return shell{}, err
	}
	if err := b.inputs.unpackTree(ctx, dir); err != nil {
		return shell{}, err
	}
	sh := shell{dir: dir}
	_, err = sh.script(ctx, "restic --quiet --repo repository --cache-dir restic-cache init\n"+saveByRestic)
	return sh, err
}

// btrfsTree unpacks the Go tree in a subvolume on a loop device, which goes when it is unmounted.
func (b *bench) btrfsTree(ctx context.Context, s *scratch) (tree, error) {
	_, err := shell{dir: s.dir}.script(context.WithoutCancel(ctx), `truncate --size 2G btrfs.img; mkfs.btrfs --quiet btrfs.img
		mkdir btrfs; mount -o loop btrfs.img btrfs; btrfs subvolume create btrfs/live`)
	if err != nil {
		return tree{}, err
	}
	t := b.goTree(s.path("btrfs/live"))
	return t, b.inputs.unpackTree(ctx, t.dir)
}
