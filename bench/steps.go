package main

import (
	"context"
	"os"
	"path/filepath"
	"time"
)

// A step is one piece of everyday work. What its scripts print must be the same on every filesystem.
type step struct {
	name, about string
	needs       string // the step that makes what this one works on
	cold        bool   // every cache is emptied first
	extra       bool   // not part of the geometric mean

	prepare, work, check string // scripts, of which only work is timed
	// blocks takes the place of work, for a step that accesses the large file block by block.
	blocks func(ctx context.Context, path string, content *noise, count int) (time.Duration, error)
}

// The steps that have targets of their own.
const (
	largeWrite = "write-large"
	largeRead  = "read-large-cold"
	npmCI      = "npm-ci"
)

const (
	largeFileName = "large"

	// FUSE ignores syncfs, so the directory gets an fsync too.
	thenSync    = "\nsync --file-system .; sync ."
	searchTree  = `grep --recursive --count func src | awk -F: '{ lines += $NF } END { print NR " files, " lines " lines" }'`
	measureTree = `find src -type f -printf '%s\n' | awk '{ bytes += $1 } END { printf "%d files, %.0f bytes", NR, bytes }'`
)

var steps = []step{
	{name: "untar", about: "unpack the Go tree",
		work: `tar --extract --no-same-owner --file "$TREE_TAR"` + thenSync},
	{name: "git-commit", about: "add and commit the tree", needs: "untar",
		work: `git init --quiet; git add --all
			git -c gc.auto=0 -c user.name=Loam -c user.email=loam@localhost commit --quiet --message import` + thenSync,
		check: `git rev-parse 'HEAD^{tree}'`},
	{name: "git-status", about: "git status, five times", needs: "git-commit",
		prepare: `git status --short`, work: `for _ in {1..5}; do git status --short; done`},
	{name: "grep", about: "search the tree, cached", needs: "untar", prepare: searchTree, work: searchTree},
	{name: "grep-cold", about: "search the tree", needs: "untar", cold: true, work: searchTree},
	{name: "find-cold", about: "list the tree with sizes", needs: "untar", cold: true, work: measureTree},
	{name: "copy-tree", about: "copy the tree's bytes", needs: "untar",
		work: `cp --archive --reflink=never src duplicate` + thenSync},
	{name: "remove-tree", about: "remove that copy", needs: "copy-tree",
		work: `rm --recursive --force duplicate` + thenSync, check: `test ! -e duplicate`},
	{name: "parallel-copy", about: "four copies of a subtree at once", needs: "untar",
		work:  `printf 'copy-%s\n' a b c d | xargs --max-procs=4 --max-args=1 cp --archive --reflink=never "$SUBTREE"` + thenSync,
		check: `for copy in copy-?; do diff --recursive "$SUBTREE" "$copy" >&2; done`},
	{name: "go-build", about: "build a package with an empty build cache",
		work: `mkdir go-temp; GOTMPDIR=$PWD/go-temp GOCACHE=$PWD/go-cache go build "$GO_PACKAGE"`},
	{name: "append", about: "append 100-byte lines from Python, one write each",
		work: `python3 - <<-END
			import os
			log = open("lines", "ab", buffering=0)
			for _ in range($APPENDS): log.write(b"\n".rjust(100, b"."))
			os.fsync(log)
			END
			wc --lines lines`},
	{name: "sqlite", about: "durable one-row transactions in WAL mode",
		work: `{
			echo 'PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;'
			echo 'CREATE TABLE events (id INTEGER PRIMARY KEY, body BLOB);'
			printf 'INSERT INTO events VALUES (%d, randomblob(500));\n' $(seq "$TRANSACTIONS")
			echo 'SELECT count(*) FROM events;'
			} | sqlite3 -bail events.db`,
		check: `sqlite3 events.db 'PRAGMA integrity_check'`},
	{name: largeWrite, about: "write 512 MiB of random bytes and fsync",
		work: `dd status=none bs=1M conv=fsync if="$INPUTS/large" of=large`},
	{name: largeRead, about: "read that file", needs: largeWrite, cold: true, work: `cksum large`},
	{name: "random-read", about: "scattered 4 KiB reads of that file, cold", needs: largeWrite, cold: true, extra: true,
		blocks: randomReads},
	{name: "random-write", about: "scattered 4 KiB writes to that file, and fsync", needs: largeWrite, extra: true,
		blocks: randomWrites},
	{name: npmCI, about: "install 30,000 files, offline", extra: true,
		prepare: npmProject, work: npmInstall + thenSync,
		check: `find app/node_modules -name '*.js' | sort | xargs cat | cksum`},
}

func randomReads(ctx context.Context, path string, content *noise, count int) (time.Duration, error) {
	return content.readBlocks(ctx, path, os.O_RDONLY, content.scatter(count, 1))
}

func randomWrites(ctx context.Context, path string, content *noise, count int) (time.Duration, error) {
	content = content.clone() // The other filesystems' copies stay as they were.
	blocks := content.scatter(count, 2)
	took, err := content.rewriteBlocks(ctx, path, blocks)
	if err != nil {
		return 0, err
	}
	// The check must reach the filesystem, not the pages just written.
	if err := dropCaches(cachedEverything); err != nil {
		return 0, err
	}
	_, err = content.readBlocks(ctx, path, os.O_RDONLY, blocks[:count/10])
	return took, err
}

// runStep returns the time of a step's work, and what it printed.
func (b *bench) runStep(ctx context.Context, s step, p place, large *noise) (took time.Duration, printed string, err error) {
	sh := shell{p.dir, b.env()}
	if _, err := sh.script(ctx, s.prepare); err != nil {
		return 0, "", err
	}
	if s.cold {
		err = b.makeCold(ctx, p.daemon)
	} else if s.prepare != "" {
		_, err = b.settle(ctx)
	}
	if err != nil {
		return 0, "", err
	}
	if s.blocks != nil {
		took, err = s.blocks(ctx, filepath.Join(p.dir, largeFileName), large, b.scale.randomBlocks)
		return took, "", err
	}
	took, err = timed(func() error {
		printed, err = sh.script(ctx, s.work)
		return err
	})
	if err != nil {
		return 0, "", err
	}
	checked, err := sh.script(ctx, s.check)
	return took, printed + checked, err
}

// makeCold empties the kernel's caches, and the daemon's if there is one.
func (b *bench) makeCold(ctx context.Context, d *daemon) error {
	if d != nil {
		if err := d.restart(); err != nil {
			return err
		}
	}
	if _, err := b.settle(ctx); err != nil {
		return err
	}
	return dropCaches(cachedEverything)
}
