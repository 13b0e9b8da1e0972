package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
)

const editsPerSave = 10

// A tree is a directory whose files can be edited at random.
type tree struct {
	dir   string
	files int
	name  func(number int) string
}

func (b *bench) goTree(dir string) tree {
	return tree{dir, len(b.inputs.treeFiles), func(number int) string { return b.inputs.treeFiles[number] }}
}

// edit appends a line to files all over the tree, and returns the name of the last.
func (t tree) edit() (name string, err error) {
	for range editsPerSave {
		name = t.name(rand.IntN(t.files))
		if err := appendLine(filepath.Join(t.dir, name)); err != nil {
			return "", err
		}
	}
	return name, nil
}

func appendLine(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, "// edit", rand.Uint64())
	return errors.Join(err, file.Close())
}

// checkSaved makes sure that a snapshot or a fork holds a file as it is in the tree now.
func (t tree) checkSaved(ctx context.Context, d *daemon, ref, name string) error {
	content, err := d.ReadFile(ctx, ref, "/workspace/"+name)
	if err != nil {
		return err
	}
	defer content.Close()
	saved, savedErr := io.ReadAll(content)
	live, liveErr := os.ReadFile(filepath.Join(t.dir, name))
	if err := errors.Join(savedErr, liveErr); err != nil {
		return err
	}
	if !bytes.Equal(saved, live) {
		return fmt.Errorf("%s does not hold %s as it was written", ref, name)
	}
	return nil
}

// saves are the times of snapshots and of forks through the API.
type saves struct{ snapshots, forks samples }

// measure times a snapshot and a fork of a mounted sandbox, each after edits of its own.
func (s *saves) measure(ctx context.Context, d *daemon, sandbox string, t tree) error {
	name := fmt.Sprint(sandbox, "-", len(s.snapshots))
	save := func(into *samples, ref string, action func(context.Context, string, string) error) error {
		edited, err := t.edit()
		if err != nil {
			return err
		}
		if err := into.time(func() error { return action(ctx, sandbox, name) }); err != nil {
			return err
		}
		return t.checkSaved(ctx, d, ref, edited)
	}
	if err := save(&s.snapshots, sandbox+"@"+name, d.snapshot); err != nil {
		return err
	}
	return save(&s.forks, name, d.fork)
}
