package main

import (
	"archive/tar"
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// The sandboxes in the bucket.
const (
	wideSandbox  = "wide"
	treeSandbox  = "tree"
	largeSandbox = "large"
)

// remoteInputs are three workspaces, each in the bucket both as a sandbox and as a plain upload.
type remoteInputs struct {
	wide, tree, large upload
	// wantedName is a file in the middle of the wide workspace.
	wantedName string
	wanted     []byte
	noise      *noise
}

func (b *bench) fillBucket(ctx context.Context, k *bucket) (in *remoteInputs, err error) {
	log.Printf("making %s files of %s in all", count(b.scale.manyFiles), size(float64(b.scale.remoteBytes)))
	in = &remoteInputs{}
	if in.noise, err = newNoise(b.scale.largeFile); err != nil {
		return nil, err
	}
	return in, withScratch(b.inputs.dir, func(s *scratch) error {
		wideTar, largeDir := s.path("wide.tar"), s.path("large")
		large := filepath.Join(largeDir, largeFileName)
		if err := errors.Join(b.writeWide(ctx, wideTar, in), os.Mkdir(largeDir, 0o755), in.noise.create(ctx, large)); err != nil {
			return err
		}
		for archive, into := range map[string]*upload{wideTar: &in.wide, b.inputs.treeTar: &in.tree} {
			name := filepath.Base(archive) + ".zst"
			if err := (shell{}).run(ctx, "zstd", "--quiet", "--threads=0", archive, "-o", s.path(name)); err != nil {
				return err
			}
			if *into, err = k.upload(ctx, name, s.path(name)); err != nil {
				return err
			}
		}
		if in.large, err = k.upload(ctx, largeFileName, large); err != nil {
			return err
		}
		return b.onNewHost(ctx, k, func(d *daemon) error {
			for _, each := range [][2]string{{wideSandbox, wideTar}, {treeSandbox, b.inputs.treeTar}, {largeSandbox, largeDir}} {
				if _, err := d.mount(ctx, each[0]); err != nil {
					return err
				}
				if err := errors.Join(d.importInto(ctx, each[0], each[1]), d.unmount(ctx, each[0])); err != nil {
					return err
				}
			}
			return nil
		})
	})
}

// writeWide makes files from pieces of the Go tree, so that they compress as source code does.
func (b *bench) writeWide(ctx context.Context, path string, in *remoteInputs) error {
	source, err := os.ReadFile(b.inputs.treeTar)
	if err != nil {
		return err
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	buffered, random := bufio.NewWriterSize(file, mib), rand.New(rand.NewPCG(1, 1))
	archive, mean := tar.NewWriter(buffered), b.scale.remoteBytes/b.scale.manyFiles
	for number := 0; number < b.scale.manyFiles && err == nil; number++ {
		name := fmt.Sprintf("d%d/d%d/d%d/d%d/f%d", number/20_000, number/2000%10, number/200%10, number/20%10, number%20)
		length := 1 + random.IntN(2*mean)
		content := source[random.IntN(len(source)-length):][:length]
		if number == b.scale.manyFiles/2 {
			in.wantedName, in.wanted = name, append([]byte(nil), content...)
		}
		err = errors.Join(addToTar(archive, name, content), ctx.Err())
	}
	return errors.Join(err, archive.Close(), buffered.Flush(), file.Close())
}
