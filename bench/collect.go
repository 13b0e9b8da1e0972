package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"syscall"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/archive"
)

// The cheapest real blob is an island of data in a sparse file. One that is too long to lie in
// the tree is a chunk of its own, and it compresses to almost nothing if only its number is not zero.
const (
	islandBytes    = 1536
	islandStride   = 4096
	islandsPerFile = 10_000
	// garbageBytes go with each file. They are about a fifth of its pack, which makes gc rewrite that.
	garbageBytes   = 480 * kib
	filesPerImport = 5
	garbageSandbox = "garbage"
)

// A collection is what one run of gc cost.
type collection struct {
	client.Collected
	took, cpu time.Duration
	// own is the peak of the daemon's own memory. Resident adds the files that it maps, which the kernel can take back.
	own, resident float64
}

// collections are the two kinds of gc in a store of one size.
type collections struct {
	blobs           int
	rewriting, idle collection
}

// collecting runs once, because the larger store takes long to make.
func (b *bench) collecting(ctx context.Context) error {
	few, many := &collections{blobs: b.scale.blobs / 10}, &collections{blobs: b.scale.blobs}
	t := table{title: "gc as the blobs grow many", rows: [][]string{{"Blobs", "Work", "Moved", "Freed", "Time", "CPU", "Memory", "With mapped files"}},
		note: "Each run has a new worker and empty caches. The mapped files are the index and the binary, whose pages the kernel can take back."}
	for _, c := range []*collections{few, many} {
		if err := withScratch(b.dir, func(s *scratch) error { return b.collectTwice(ctx, s, c) }); err != nil {
			return err
		}
		t.add(c.rewriting.row(count(c.blobs), "rewrite every pack")...)
		t.add(c.idle.row("", "nothing to free")...)
	}
	b.report.tables = append(b.report.tables, t)
	peak := func(c *collections) float64 { return max(c.rewriting.own, c.idle.own) }
	growth := fmt.Sprintf(" at %s blobs / at %s", count(many.blobs), count(few.blobs))
	b.report.judge(
		atMost("gc that rewrites every pack"+growth, many.rewriting.took.Seconds()/few.rewriting.took.Seconds(), 10),
		atMost("gc with nothing to free"+growth, many.idle.took.Seconds()/few.idle.took.Seconds(), 10),
		atMost("Daemon's memory in gc"+growth, peak(many)/peak(few), 10),
		under("Daemon's memory in a gc of "+count(many.blobs)+" blobs", peak(many), gib, size))
	return nil
}

func (c collection) row(blobs, work string) []string {
	return []string{blobs, work, size(float64(c.MovedBytes)), size(float64(c.FreedBytes)), seconds(c.took.Seconds()), seconds(c.cpu.Seconds()), size(c.own), size(c.resident)}
}

func (b *bench) collectTwice(ctx context.Context, s *scratch, c *collections) error {
	d, err := b.startDaemon(ctx, s)
	if err != nil {
		return err
	}
	if err := d.makeBlobs(ctx, c.blobs); err != nil {
		return err
	}
	if c.rewriting, err = b.timeCollection(ctx, d); err != nil {
		return err
	}
	// The last pack may end before its garbage begins.
	if moved, live := c.rewriting.MovedBytes, c.rewriting.LiveBytes; moved < live-32*mib || moved == 0 {
		return fmt.Errorf("gc moved only %d of %d live bytes", moved, live)
	}
	if c.idle, err = b.timeCollection(ctx, d); err != nil {
		return err
	}
	return d.checkIslands(ctx, c.blobs/islandsPerFile-1)
}

// makeBlobs stores so many live chunks, with garbage spread among them.
func (d *daemon) makeBlobs(ctx context.Context, blobs int) error {
	log.Printf("making %s blobs", count(blobs))
	for _, sandbox := range []string{mainSandbox, garbageSandbox} {
		if _, err := d.Create(ctx, client.OpenRequest{Sandbox: sandbox}); err != nil {
			return err
		}
	}
	for first, files := 0, blobs/islandsPerFile; first < files; first += filesPerImport {
		var islands, garbage []*archive.Entry
		for file := first; file < min(first+filesPerImport, files); file++ {
			islands = append(islands, islandFile(file))
			garbage = append(garbage, &archive.Entry{Name: fmt.Sprint(file), Mode: syscall.S_IFREG | 0o644,
				Size: garbageBytes, Data: archive.Whole(garbageBytes), Content: rand.Reader})
		}
		if err := errors.Join(d.importFiles(ctx, mainSandbox, islands), d.importFiles(ctx, garbageSandbox, garbage)); err != nil {
			return err
		}
	}
	_, err := d.Remove(ctx, client.RemoveRequest{Ref: garbageSandbox})
	return err
}

func islandFile(file int) *archive.Entry {
	e := &archive.Entry{Name: fmt.Sprint(file), Mode: syscall.S_IFREG | 0o644, Size: islandsPerFile * islandStride}
	content := make([]byte, islandsPerFile*islandBytes)
	for i := range islandsPerFile {
		binary.BigEndian.PutUint64(content[i*islandBytes:], uint64(file*islandsPerFile+i+1))
		e.Data = append(e.Data, archive.Extent{Offset: int64(i * islandStride), Length: islandBytes})
	}
	e.Content = bytes.NewReader(content)
	return e
}

func (d *daemon) importFiles(ctx context.Context, sandbox string, files []*archive.Entry) error {
	stream, sink := io.Pipe()
	defer stream.Close()
	go func() {
		sink.CloseWithError(archive.Write(sink, func(visit func(*archive.Entry) error) (err error) {
			for i := 0; i < len(files) && err == nil; i++ {
				err = visit(files[i])
			}
			return err
		}, false))
	}()
	_, err := d.Import(ctx, client.ImportRequest{Ref: sandbox, Path: "/workspace", Archive: stream})
	return err
}

// checkIslands makes sure that gc has left a file whole.
func (d *daemon) checkIslands(ctx context.Context, file int) error {
	e := islandFile(file)
	want := make([]byte, e.Size)
	for _, island := range e.Data {
		_, _ = e.Content.Read(want[island.Offset:island.End()]) // It is in memory.
	}
	content, err := d.ReadFile(ctx, mainSandbox, "/workspace/"+e.Name)
	if err != nil {
		return err
	}
	defer content.Close()
	got, err := io.ReadAll(content)
	if err == nil && !bytes.Equal(got, want) {
		err = errors.New("a file has changed in gc")
	}
	return err
}

func (b *bench) timeCollection(ctx context.Context, d *daemon) (c collection, err error) {
	if err := b.makeCold(ctx, d); err != nil {
		return c, err
	}
	members, err := family(d.supervisor)
	if err != nil {
		return c, err
	}
	before, err := d.cpu()
	if err != nil {
		return c, err
	}
	done := make(chan error)
	go func() {
		var err error
		c.took, err = timed(func() (err error) {
			c.Collected, err = d.Collect(ctx, client.CollectRequest{})
			return err
		})
		done <- err
	}()
	// The kernel keeps no peak of this measure.
	for {
		c.own = max(c.own, memory(members, residentOwn))
		select {
		case err := <-done:
			c.resident = memory(members, residentPeak)
			cpu, cpuErr := d.cpu()
			c.cpu = cpu - before
			return c, errors.Join(err, cpuErr)
		case <-time.After(5 * time.Millisecond):
		}
	}
}
