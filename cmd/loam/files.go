package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
)

func fileCommands() []command {
	return []command{
		{
			name: "ls", operands: "REF:PATH", summary: "list a directory without a mount", example: "loam ls demo@v1:/workspace", action: withDaemon(ls),
			flags: []cli.Flag{&cli.BoolFlag{Name: "long", Aliases: []string{"l"}, Usage: "show types, modes, sizes and times", DisableDefaultText: true}},
		},
		{name: "cat", operands: "REF:PATH", summary: "print a file without a mount", example: "loam cat demo@v1:/workspace/go.mod", action: withDaemon(cat)},
		{
			name: "promote", operands: "SANDBOX PATH", summary: "publish a file as the next version of an artifact", example: "loam promote demo /outputs/report.pdf", action: withDaemon(promote),
			flags: []cli.Flag{
				option("name", "the artifact's `NAME`; by default the path below /outputs, else the base name"),
				option("type", "its `MIME` type"),
				repeatable("meta", "keep `KEY=VALUE` with it"),
			},
		},
		{name: "artifact", summary: "list and read artifacts", subcommands: []command{
			{
				name: "list", operands: "[SANDBOX]", summary: "list the newest version of each artifact", example: "loam artifact list demo", action: withDaemon(listArtifacts),
				flags: []cli.Flag{option("user", "of all the sandboxes of `USER`")},
			},
			{
				name: "get", operands: "SANDBOX|ID [NAME]", summary: "write an artifact to stdout or a file", example: "loam artifact get demo report.pdf -o report.pdf", action: withDaemon(getArtifact),
				flags: []cli.Flag{
					&cli.IntFlag{Name: "version", Usage: "version `N`", DefaultText: "the newest"},
					&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write to `FILE`"},
				},
			},
		}},
	}
}

func ls(in *invocation, c *client.Client) error {
	where, path := ref.SplitPath(in.operand(0))
	files, err := c.ListFiles(in.ctx, where, path)
	if err != nil {
		return err
	}
	return in.print(files, func(p *page) {
		for _, file := range files {
			name := file.Name
			if file.RawName != nil {
				name = string(file.RawName)
			}
			if !in.Bool("long") {
				p.row(name)
				continue
			}
			if name = plain(name); file.Target != "" {
				name += " -> " + plain(file.Target)
			}
			p.row(file.Type, fmt.Sprintf("%04o", file.Mode), strconv.FormatInt(file.Size, 10), file.ModTime.Local().Format(time.DateTime), name)
		}
	})
}

func cat(in *invocation, c *client.Client) error {
	where, path := ref.SplitPath(in.operand(0))
	if path == "" {
		return fault.Usage.Errorf("%.140q names no file; write REF:PATH, such as demo:/workspace/go.mod", in.operand(0))
	}
	content, err := c.ReadFile(in.ctx, where, path)
	if err != nil {
		return err
	}
	defer content.Close()
	return in.printContent(content)
}

// printContent writes bytes as they are, or under --json in base64.
func (in *invocation) printContent(content io.Reader) error {
	if !in.Bool("json") {
		_, err := io.Copy(in.stdout, content)
		return err
	}
	data, err := io.ReadAll(content)
	if err != nil {
		return err
	}
	return in.print(map[string]any{"size": len(data), "base64": data}, nil)
}

func promote(in *invocation, c *client.Client) error {
	meta, err := ref.ParsePairs("metadata", in.StringSlice("meta"))
	if err != nil {
		return err
	}
	a, err := c.Promote(in.ctx, client.PromoteRequest{Sandbox: in.operand(0), Path: in.operand(1), Name: in.String("name"), Type: in.String("type"), Meta: meta})
	if err != nil {
		return err
	}
	return in.print(a, func(p *page) {
		p.linef("promoted %s as version %d (%s)", plain(a.Name), a.Version, size(a.Size))
		p.row("id", a.ID)
		p.row("blake3", a.BLAKE3)
		p.row("sha256", a.SHA256)
	})
}

func listArtifacts(in *invocation, c *client.Client) error {
	artifacts, err := c.ListArtifacts(in.ctx, in.operand(0), in.String("user"))
	if err != nil {
		return err
	}
	return in.print(artifacts, func(p *page) {
		p.row("SANDBOX", "NAME", "VERSION", "SIZE", "PROMOTED", "ID")
		for _, a := range artifacts {
			p.row(a.Sandbox, a.Name, strconv.Itoa(a.Version), size(a.Size), humanize.Time(a.Time), a.ID)
		}
	})
}

func getArtifact(in *invocation, c *client.Client) (err error) {
	want := client.ArtifactRef{Sandbox: in.operand(0), Name: in.operand(1)}
	if want.Name == "" {
		want = client.ArtifactRef{ID: in.operand(0)}
	}
	if want.Version, err = in.positive("version"); err != nil {
		return err
	}
	content, err := c.ReadArtifact(in.ctx, want)
	if err != nil {
		return err
	}
	defer content.Close()
	path := in.String("output")
	if path == "" || path == "-" {
		return in.printContent(content)
	}
	written, err := save(path, content)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot write %q: %w; give -o another file", path, pathErr.Err)
	} else if err != nil {
		return err
	}
	return in.print(map[string]any{"path": path, "size": written}, func(p *page) { p.linef("wrote %s (%s)", plain(path), size(written)) })
}

// save replaces a regular file only once all of content has arrived. Anything
// else, such as a device or a link, is written through.
func save(path string, content io.Reader) (written int64, err error) {
	old, err := os.Lstat(path)
	if err == nil && !old.Mode().IsRegular() {
		return writeFile(path, os.O_TRUNC, 0o666, content)
	}
	mode := fs.FileMode(0o666)
	if err == nil {
		mode = old.Mode().Perm()
	}
	partial := filepath.Join(filepath.Dir(path), ".loam-"+rand.Text())
	if written, err = writeFile(partial, os.O_EXCL, mode, content); err == nil {
		err = os.Rename(partial, path)
	}
	if err != nil {
		_ = os.Remove(partial) // It may never have been made.
	}
	return written, err
}

func writeFile(path string, flag int, mode fs.FileMode, content io.Reader) (int64, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|flag, mode)
	if err != nil {
		return 0, err
	}
	written, err := io.Copy(file, content)
	return written, errors.Join(err, file.Close())
}
