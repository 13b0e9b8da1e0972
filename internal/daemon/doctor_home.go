package daemon

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
)

// littleSpace is what a few busy sandboxes can write before anyone looks again.
const littleSpace = 1 << 30

func examineDisk(home string) Check {
	dir := home // or else the directory that it would be made in
	info, err := os.Stat(dir)
	for errors.Is(err, os.ErrNotExist) {
		dir = filepath.Dir(dir)
		info, err = os.Stat(dir)
	}
	if err == nil && !info.IsDir() {
		err = unix.ENOTDIR
	}
	var space unix.Statfs_t
	if err == nil {
		err = errors.Join(unix.Access(dir, unix.R_OK|unix.W_OK|unix.X_OK), unix.Statfs(dir, &space))
	}
	if err != nil {
		return Failed.because("cannot write to %s: %v; run as its owner, or choose another home with --home", dir, err)
	}
	free := space.Bavail * uint64(space.Bsize)
	switch {
	case free < disk.Headroom:
		return Failed.because("only %s are free for %s, so writes fail; run \"loam gc\", or enlarge the disk", humanize.IBytes(free), home)
	case space.Type == unix.TMPFS_MAGIC || space.Type == unix.RAMFS_MAGIC:
		return Warned.because("%s is in memory, and a reboot empties it; put the home on a disk with --home", home)
	case space.Type == unix.NFS_SUPER_MAGIC || space.Type == unix.SMB2_SUPER_MAGIC || space.Type == unix.FUSE_SUPER_MAGIC:
		return Warned.because("%s is on a network or FUSE filesystem; put the home on a local disk, and share through --remote", home)
	case free < littleSpace:
		return Warned.because("only %s are free for %s; run \"loam gc\", or enlarge the disk", humanize.IBytes(free), home)
	}
	return Passed.because("%s free for %s", humanize.IBytes(free), home)
}

func (o Options) remote() cluster.Config { return cluster.Config{URL: o.Remote, KeyFile: o.KeyFile} }

func examineKeys(options Options) Check {
	home := disk.At(options.Home)
	path, err := cluster.InspectKey(home, options.remote())
	if err == nil && path == "" {
		path, err = keys.Verify(disk.At(home.Path("keys")))
	}
	if err != nil {
		return Failed.because("%v", err)
	}
	info, err := os.Stat(path)
	if err != nil {
		return Passed.because("the first start makes %s; back it up then", path)
	}
	if info.Mode().Perm()&0o007 != 0 {
		return Warned.because("%s is open to every user; run chmod 600 on it", path)
	}
	return Passed.because("%s is sound; keep a copy, since nothing can be read without it", path)
}

// examineBucket leaves the question to a daemon that runs, which may have credentials that this process lacks.
func examineBucket(ctx context.Context, options Options, running *client.Status) Check {
	if running == nil {
		url, err := cluster.InspectBucket(ctx, disk.At(options.Home), options.remote())
		if err != nil {
			return Failed.because("%v; doctor used the AWS_* settings of this shell, so give it the daemon's", err)
		}
		if url != "" {
			return Passed.because("%s answers, and has conditional writes", url)
		}
	}
	if running == nil || running.Remote == nil {
		return Passed.because("this home has none")
	}
	daemon := client.New(options.Socket, "")
	_, _ = daemon.List(ctx, client.ListRequest{}) // It asks the bucket, and the status tells how that went.
	status, err := daemon.Status(ctx)
	switch {
	case err != nil:
		return Failed.because("%v", err)
	case status.Remote != nil && status.Remote.Failure != "":
		return Failed.because("%s; check the network and the daemon's AWS_* settings, and it recovers by itself", status.Remote.Failure)
	}
	return Passed.because("the daemon reaches %s", running.Remote.URL)
}
