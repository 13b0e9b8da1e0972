package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/loamfs/loam/client"
)

const (
	editsPerRound     = 10
	filesPerDirectory = 100
	meanFileSize      = 2000
)

// timings are the measurements of one kind.
type timings []time.Duration

func (t *timings) time(action func() error) error {
	start := time.Now()
	err := action()
	*t = append(*t, time.Since(start))
	return err
}

func (t timings) median() time.Duration { return slices.Sorted(slices.Values(t))[len(t)/2] }

// A subject is a mounted sandbox of one size.
type subject struct {
	name, workspace  string
	files            int
	snapshots, forks timings

	random *rand.Rand
	edited string // the file of the last edit, below the workspace
}

func measure(ctx context.Context, d daemon, dir string, opts options) (report, error) {
	r := report{small: &subject{name: "small", files: opts.small}, large: &subject{name: "large", files: opts.large}}
	subjects := []*subject{r.small, r.large}
	for _, s := range subjects {
		fmt.Fprintf(os.Stderr, "Writing %d files\n", s.files)
		if err := s.populate(ctx, d, filepath.Join(dir, s.name)); err != nil {
			return r, err
		}
	}
	native, err := os.Create(filepath.Join(dir, "native"))
	if err != nil {
		return r, err
	}
	defer native.Close()
	syscall.Sync() // or the first rounds pay for writing the files out

	// Rounds are interleaved and alternate in order, so that drift in the machine hits all alike.
	for round := range opts.rounds {
		for _, s := range subjects {
			err := r.fsyncs.time(func() error {
				_, err := native.Write(make([]byte, 4096))
				return errors.Join(err, native.Sync())
			})
			if err = errors.Join(err, s.round(ctx, d, round)); err != nil {
				return r, err
			}
		}
		slices.Reverse(subjects)
	}
	r.peakKiB, err = d.peakResidentKiB(ctx)
	return r, err
}

func fileName(number int) string {
	return fmt.Sprintf("/dir-%d/file-%d", number/filesPerDirectory, number)
}

func (s *subject) populate(ctx context.Context, d daemon, dir string) error {
	if _, err := d.Mount(ctx, client.MountRequest{OpenRequest: client.OpenRequest{Sandbox: s.name}, Dir: dir}); err != nil {
		return err
	}
	s.workspace = filepath.Join(dir, "workspace")
	source := rand.NewChaCha8([32]byte{})
	s.random = rand.New(source)
	for number := range s.files {
		path, content := s.workspace+fileName(number), make([]byte, s.random.IntN(2*meanFileSize))
		_, err := source.Read(content)
		if number%filesPerDirectory == 0 {
			err = errors.Join(err, os.Mkdir(filepath.Dir(path), 0o755))
		}
		if err = errors.Join(err, os.WriteFile(path, content, 0o644), ctx.Err()); err != nil {
			return err
		}
	}
	_, err := d.Snapshot(ctx, client.SnapshotRequest{Ref: s.name})
	return err
}

// round times a snapshot and a fork of the live state, each after edits of its own.
func (s *subject) round(ctx context.Context, d daemon, round int) error {
	name := fmt.Sprint(s.name, "-", round)
	for _, step := range []struct {
		timings *timings
		ref     string
		action  func() error
	}{
		{&s.snapshots, s.name + "@" + name, func() error {
			_, err := d.Snapshot(ctx, client.SnapshotRequest{Ref: s.name, Name: name})
			return err
		}},
		{&s.forks, name, func() error {
			_, err := d.Fork(ctx, client.ForkRequest{Ref: s.name, Name: name})
			return err
		}},
	} {
		if err := s.edit(); err != nil {
			return err
		}
		if err := step.timings.time(step.action); err != nil {
			return err
		}
		if err := s.verify(ctx, d, step.ref); err != nil {
			return err
		}
	}
	return nil
}

// edit appends a line to files scattered over the whole tree.
func (s *subject) edit() error {
	for range editsPerRound {
		s.edited = fileName(s.random.IntN(s.files))
		file, err := os.OpenFile(s.workspace+s.edited, os.O_WRONLY|os.O_APPEND, 0)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintln(file, "edit", s.random.Uint64())
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}

// verify checks that what was just timed holds the last edit.
func (s *subject) verify(ctx context.Context, d daemon, ref string) error {
	content, err := d.ReadFile(ctx, ref, "/workspace"+s.edited)
	if err != nil {
		return err
	}
	defer content.Close()
	saved, savedErr := io.ReadAll(content)
	live, liveErr := os.ReadFile(s.workspace + s.edited)
	if err := errors.Join(savedErr, liveErr); err != nil {
		return err
	}
	if !slices.Equal(saved, live) {
		return fmt.Errorf("%s lacks the last edit to %s", ref, s.edited)
	}
	return nil
}
