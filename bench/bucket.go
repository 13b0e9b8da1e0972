package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/s3test"
)

const (
	latency = 30 * time.Millisecond
	// A plain download gets partBytes with each of parallelGets requests at a time. Both are the AWS CLI's defaults.
	partBytes, parallelGets = 8 * mib, 10
)

// A bucket is an S3 server behind a proxy that delays and counts each request.
type bucket struct {
	server *s3test.Server
	proxy  *s3test.Proxy
	// plain is for what is measured beside Loam.
	plain        objects.Store
	url, keyFile string
}

func startBucket(s *scratch) (k *bucket, err error) {
	dir, err := s.mkdir("bucket")
	if err != nil {
		return nil, err
	}
	k = &bucket{url: s3test.NewRemote(), keyFile: s.path("loam.key")}
	if k.server, err = s3test.Start(dir); err != nil {
		return nil, err
	}
	k.proxy = k.server.NewProxy()
	k.proxy.Delay(latency)
	s.onRemove(func() error {
		k.proxy.Close()
		k.server.Stop()
		return nil
	})
	k.plain, err = k.proxy.Open(s3test.NewRemote(), 0)
	return k, err
}

// onNewHost works with the daemon of an empty home.
func (b *bench) onNewHost(ctx context.Context, k *bucket, work func(*daemon) error) error {
	return withScratch(b.dir, func(s *scratch) error {
		d, err := b.startDaemonWith(ctx, s, k.proxy.Env(), "--remote", k.url, "--key-file", k.keyFile)
		if err != nil {
			return err
		}
		return work(d)
	})
}

// forgetReads leaves the next mounts nothing to prefetch.
func (k *bucket) forgetReads(ctx context.Context) error {
	store, err := k.server.Open(k.url, 0)
	if err != nil {
		return err
	}
	return objects.Walk(ctx, store, "reads/", "", func(list objects.Object) error { return store.Delete(ctx, list.Name) })
}

// An upload is a plain file in the bucket, as an object for each part.
type upload struct {
	store objects.Store
	name  string
	size  int64
}

func (u upload) part(offset int64) string { return fmt.Sprint(u.name, "/", offset) }

func (k *bucket) upload(ctx context.Context, name, path string) (upload, error) {
	u := upload{store: k.plain, name: name}
	file, err := os.Open(path)
	if err != nil {
		return u, err
	}
	defer file.Close()
	for part := make([]byte, partBytes); ; {
		length, err := file.ReadAt(part, u.size)
		if err != nil && !errors.Is(err, io.EOF) {
			return u, err
		} else if length == 0 {
			return u, nil
		}
		if err := u.store.Create(ctx, u.part(u.size), part[:length]); err != nil {
			return u, err
		}
		u.size += int64(length)
	}
}

// download writes the parts in order, as they arrive. Each of the buffers serves one request at a time.
func (u upload) download(ctx context.Context, out io.Writer, buffers [][]byte) error {
	gets, ctx := errgroup.WithContext(ctx)
	turns := make([]chan struct{}, len(buffers))
	for i := range turns {
		turns[i] = make(chan struct{}, 1)
	}
	turns[0] <- struct{}{}
	for i, buffer := range buffers {
		gets.Go(func() error {
			for offset := int64(i) * partBytes; offset < u.size; offset += int64(len(buffers)) * partBytes {
				length, err := u.store.Read(ctx, u.part(offset), 0, buffer)
				if err != nil {
					return err
				}
				select {
				case <-turns[i]:
				case <-ctx.Done():
					return ctx.Err()
				}
				if _, err := out.Write(buffer[:length]); err != nil {
					return err
				}
				turns[(i+1)%len(turns)] <- struct{}{}
			}
			return nil
		})
	}
	return gets.Wait()
}

// unpack extracts a tar.zst while it arrives, and syncs nothing.
func (u upload) unpack(ctx context.Context, dir string, buffers [][]byte) error {
	archive, arriving, err := os.Pipe()
	if err != nil {
		return err
	}
	var work errgroup.Group
	work.Go(func() error {
		defer archive.Close()
		_, err := shell{dir: dir}.filter(ctx, archive, "tar", "--extract", "--zstd", "--no-same-owner")
		return err
	})
	return errors.Join(u.download(ctx, arriving, buffers), arriving.Close(), work.Wait())
}
