package main

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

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
			p.row(file.Type, fmt.Sprintf("%04o", file.Mode), size(file.Size), file.ModTime.Local().Format(time.DateTime), name)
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
	out := bufio.NewWriter(in.stdout)
	_, _ = out.WriteString("{\n  \"base64\": \"") // Flush reports a failure.
	encoder := base64.NewEncoder(base64.StdEncoding, out)
	size, err := io.Copy(encoder, content)
	if err := cmp.Or(err, encoder.Close()); err != nil {
		return err
	}
	fmt.Fprintf(out, "\",\n  \"size\": %d\n}\n", size)
	return out.Flush()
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
