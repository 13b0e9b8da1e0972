package main

import (
	"archive/tar"
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"

	"github.com/loamfs/loam/client"
)

// A crowd is a mounted sandbox with many small files in one directory. That shape serves the
// measurements of a large volume and of a large directory alike, so each size is built once.
type crowd struct {
	tree
	sandbox string
	bytes   int

	saves
	coldLookups, lookups, creates samples
}

func crowdName(number int) string { return fmt.Sprintf("src/file-%07d", number) }

// newCrowd fills a sandbox from a manifest, which is far faster than writing through a mount.
func newCrowd(ctx context.Context, d *daemon, files int) (*crowd, error) {
	log.Printf("making %s files", count(files))
	c := &crowd{tree: tree{files: files, name: crowdName}, sandbox: fmt.Sprint("files-", files)}
	archive := d.scratch.path(c.sandbox + ".tar")
	if err := c.writeArchive(ctx, archive); err != nil {
		return nil, err
	}
	manifest, err := json.Marshal(object{"entry": []object{{"path": "/workspace", "tar": archive}}})
	if err != nil {
		return nil, err
	}
	_, err = d.Create(ctx, client.OpenRequest{Sandbox: c.sandbox, Options: client.Options{Manifest: manifest}})
	if err = errors.Join(err, os.Remove(archive)); err != nil {
		return nil, err
	}
	c.dir, err = d.mount(ctx, c.sandbox)
	return c, err
}

func (c *crowd) writeArchive(ctx context.Context, path string) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(file, mib)
	archive := tar.NewWriter(buffered)
	var content []byte
	for number := 0; number < c.files && err == nil; number++ {
		content = content[:0]
		for range 1 + number%16 {
			content = fmt.Appendf(content, "value = %#x\n", rand.Uint64())
		}
		c.bytes += len(content)
		err = errors.Join(addToTar(archive, c.name(number), content), ctx.Err())
	}
	return errors.Join(err, archive.Close(), buffered.Flush(), file.Close())
}

// walk stats every file. It must come before any edit.
func (c *crowd) walk(ctx context.Context) error {
	found, err := shell{dir: c.dir}.script(ctx, measureTree)
	if want := fmt.Sprintf("%d files, %d bytes", c.files, c.bytes); err == nil && found != want {
		return fmt.Errorf("the walk found %s instead of %s", found, want)
	}
	return err
}

// timeEach adds the mean time of an action on the paths of some files, all different.
func (c *crowd) timeEach(into *samples, numbers []int, action func(path string) error) error {
	took, err := timed(func() error {
		for _, number := range numbers {
			if err := action(filepath.Join(c.dir, c.name(number))); err != nil {
				return err
			}
		}
		return nil
	})
	into.add(took.Seconds() / float64(len(numbers)))
	return err
}

func (c *crowd) pick(n int) []int { return rand.Perm(c.files)[:n] }

func (c *crowd) timeLookups(into *samples, n int) error {
	return c.timeEach(into, c.pick(n), func(path string) error {
		_, err := os.Lstat(path)
		return err
	})
}

// timeCreates makes names that sort all over the directory, and removes them again.
func (c *crowd) timeCreates(n int) error {
	var made []string
	err := c.timeEach(&c.creates, c.pick(n), func(path string) error {
		made = append(made, path+"-new")
		file, err := os.OpenFile(path+"-new", os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o644)
		if err != nil {
			return err
		}
		return file.Close()
	})
	if err != nil {
		return err
	}
	for _, path := range made {
		err = errors.Join(err, os.Remove(path))
	}
	return err
}
