package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
)

// The rows of the remote section.
const (
	firstRead      = "Mount on an empty host, and read one file"
	wideDownload   = "Download and unpack that workspace's tar.zst"
	coldSearch     = "grep -r of the Go tree, cold"
	recalledSearch = "The same on the next host, which prefetches"
	treeDownload   = "Download and unpack the Go tree's tar.zst"
	coldRead       = "Read a large file, cold"
	plainGet       = "Parallel GET of that file, thrown away"
	savedGet       = "Parallel GET of that file, into a file"
)

// A remoteRun measures hosts that have nothing but the bucket.
type remoteRun struct {
	*bench
	*remoteInputs
	bucket  *bucket
	buffers [][]byte // for downloads
	costs   []*cost
	peaks   samples
}

func (b *bench) remote(ctx context.Context) error {
	return withScratch(b.dir, func(s *scratch) (err error) {
		r := &remoteRun{bench: b, buffers: slices.Collect(slices.Chunk(bytes.Repeat([]byte{1}, parallelGets*partBytes), partBytes))}
		if r.bucket, err = startBucket(s); err != nil {
			return err
		}
		if r.remoteInputs, err = b.fillBucket(ctx, r.bucket); err != nil {
			return err
		}
		for range b.rounds {
			for _, part := range []func(context.Context) error{r.resume, r.search, r.stream, r.live} {
				if err := errors.Join(r.bucket.forgetReads(ctx), part(ctx)); err != nil {
					return err
				}
			}
		}
		if err := r.steadyStates(ctx); err != nil {
			return err
		}
		r.publish()
		return nil
	})
}

// onHost works on an empty host, and notes the daemon's memory.
func (r *remoteRun) onHost(ctx context.Context, work func(*daemon) error) error {
	return r.onNewHost(ctx, r.bucket, func(d *daemon) error {
		if err := work(d); err != nil {
			return err
		}
		peak, err := d.peakMemory()
		r.peaks.add(peak)
		return err
	})
}

// inSandbox works in a sandbox that an empty host has just mounted. The machine is quiet before that.
func (r *remoteRun) inSandbox(ctx context.Context, sandbox string, work func(workspace string) error) error {
	return r.onHost(ctx, func(d *daemon) error {
		if _, err := r.settle(ctx); err != nil {
			return err
		}
		workspace, err := d.mount(ctx, sandbox)
		if err != nil {
			return err
		}
		return work(workspace)
	})
}

func (r *remoteRun) resume(ctx context.Context) error {
	err := r.onHost(ctx, func(d *daemon) error {
		var workspace string
		err := r.measureQuietly(ctx, firstRead, func() (err error) {
			if workspace, err = d.mount(ctx, wideSandbox); err != nil {
				return err
			}
			return r.checkWanted(workspace)
		})
		if err != nil {
			return err
		}
		return r.measure(lineEdit, func() error {
			_, err := shell{workspace, []string{"FILE=" + r.wantedName}}.script(ctx, `sed --in-place "1i // $RANDOM" "$FILE"`)
			return errors.Join(err, d.sync(ctx))
		})
	})
	if err != nil {
		return err
	}
	return r.unpack(ctx, wideDownload, r.wide, r.checkWanted)
}

// checkWanted allows for the lines that earlier rounds put first.
func (r *remoteRun) checkWanted(dir string) error {
	content, err := os.ReadFile(filepath.Join(dir, r.wantedName))
	if err == nil && !bytes.HasSuffix(content, r.wanted) {
		return fmt.Errorf("%s is not what was written", r.wantedName)
	}
	return err
}

func (r *remoteRun) unpack(ctx context.Context, work string, archive upload, check func(dir string) error) error {
	return withScratch(r.dir, func(s *scratch) error {
		if err := r.measureQuietly(ctx, work, func() error { return archive.unpack(ctx, s.dir, r.buffers) }); err != nil {
			return err
		}
		return check(s.dir)
	})
}

func (r *remoteRun) search(ctx context.Context) error {
	var found []string
	search := func(dir string) error {
		printed, err := shell{dir: dir}.script(ctx, searchTree)
		found = append(found, printed)
		return err
	}
	for _, work := range []string{coldSearch, recalledSearch} {
		err := r.inSandbox(ctx, treeSandbox, func(workspace string) error {
			return r.measure(work, func() error { return search(workspace) })
		})
		if err != nil {
			return err
		}
	}
	if err := r.unpack(ctx, treeDownload, r.tree, search); err != nil {
		return err
	}
	if len(slices.Compact(slices.Clone(found))) > 1 {
		return fmt.Errorf("the searches found %q", found)
	}
	return nil
}

func (r *remoteRun) stream(ctx context.Context) error {
	check := func(path string) error {
		_, err := r.noise.readBlocks(ctx, path, os.O_RDONLY, r.noise.scatter(r.scale.randomBlocks, 1))
		return err
	}
	err := r.inSandbox(ctx, largeSandbox, func(workspace string) error {
		err := r.measure(coldRead, func() error {
			return shell{dir: workspace}.run(ctx, "dd", "status=none", "bs=1M", "if="+largeFileName, "of=/dev/null")
		})
		return errors.Join(err, check(filepath.Join(workspace, largeFileName)))
	})
	if err != nil {
		return err
	}
	if err := r.measureQuietly(ctx, plainGet, func() error { return r.large.download(ctx, io.Discard, r.buffers) }); err != nil {
		return err
	}
	return withScratch(r.dir, func(s *scratch) error {
		file, err := os.Create(s.path(largeFileName))
		if err != nil {
			return err
		}
		err = r.measureQuietly(ctx, savedGet, func() error { return r.large.download(ctx, file, r.buffers) })
		return errors.Join(err, file.Close(), check(file.Name()))
	})
}

func (r *remoteRun) publish() {
	r.report.tables = append(r.report.tables, r.costTable())
	took := func(work string) float64 { return r.cost(work).took.median() }
	files := count(len(r.inputs.treeFiles))
	sequential := atLeast("Speed of a cold read of "+size(float64(r.large.size))+" / a plain parallel GET", took(plainGet)/took(coldRead), 0.7, times)
	sequential.remark = times(took(savedGet)/took(coldRead)) + " of a GET into a file"
	r.report.judge(
		atLeast("Download and unpack of "+count(r.scale.manyFiles)+" files / first read on an empty host", took(wideDownload)/took(firstRead), 10, times),
		atMost("Cold grep -r of the Go tree in a bucket / its download and unpack", took(coldSearch)/took(treeDownload), 2),
		under("Uploaded for a one-line edit", r.cost(lineEdit).uploaded.median(), 256*kib, size),
		under("PUTs for unpacking "+files+" files", r.cost(unpacking).puts.median(), 100, whole),
		sequential,
		under("Daemon's memory with a remote", slices.Max(r.peaks), memoryLimit, size))
}
