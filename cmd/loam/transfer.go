package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/urfave/cli/v2"
	"golang.org/x/term"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/archive"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
)

func transferCommands() []command {
	return []command{
		{
			name: "import", operands: "SOURCE REF:PATH", summary: "copy a directory, a tar file or - into a sandbox, without a mount",
			example: "loam import ./app demo:/workspace", action: withDaemon(interruptible(importTree)),
		},
		{
			name: "export", operands: "REF[:PATH] DEST", summary: "copy files out to a directory, a tar file or -, without a mount",
			example: "loam export demo@v1:/workspace app.tar.zst", action: withDaemon(interruptible(exportTree)),
			flags: []cli.Flag{option("format", "the `FORMAT`: dir, tar, gzip or zstd; by default what DEST's name implies")},
		},
		bisectCommand(),
	}
}

func importTree(in *invocation, c *client.Client) (err error) {
	var source io.ReadCloser = os.Stdin
	if in.operand(0) != "-" {
		if source, err = archive.Open(in.operand(0)); err != nil {
			return err
		}
		defer source.Close()
	} else if term.IsTerminal(syscall.Stdin) {
		return fault.Usage.Errorf("standard input is a terminal; pipe an archive in, or name a file")
	}
	shown := in.startProgress("importing", bytesLeft(source))
	defer shown.stop()
	where, path := ref.SplitPath(in.operand(1))
	done, err := c.Import(in.ctx, client.ImportRequest{Ref: where, Path: path, Archive: shown.counting(source)})
	if err != nil {
		return err
	}
	return in.print(done, func(p *page) {
		p.rewritten(fmt.Sprintf("imported %s (%s), of which %d changed", counted(done.Entries, "entry"), size(done.Bytes), done.Changed), done.Restored)
		for i, path := range done.Kept {
			if done.RawKept != nil {
				path = string(done.RawKept[i])
			}
			p.linef("kept %s as it was, because the policy excludes it", plain(path))
		}
	})
}

// bytesLeft returns how much more a regular file will give, and 0 for any other stream.
func bytesLeft(source io.Reader) int64 {
	file, ok := source.(*os.File)
	if !ok {
		return 0
	}
	info, err := file.Stat()
	offset, seekErr := file.Seek(0, io.SeekCurrent)
	if err != nil || seekErr != nil || !info.Mode().IsRegular() {
		return 0
	}
	return info.Size() - offset
}

func exportTree(in *invocation, c *client.Client) error {
	destination := in.operand(1)
	format, err := archive.FormatFor(destination, in.String("format"))
	if err != nil {
		return err
	}
	if destination == "-" && !in.Bool("json") && term.IsTerminal(syscall.Stdout) {
		return fault.Usage.Errorf("standard output is a terminal; redirect it, or name a file")
	}
	in.mustCleanUp.Store(destination != "-")
	shown := in.startProgress("exporting", 0)
	defer shown.stop()
	where, path := ref.SplitPath(in.operand(0))
	stream, err := c.Export(in.ctx, client.ExportRequest{Ref: where, Path: path, Sockets: format == archive.Directory})
	if err != nil {
		return err
	}
	defer stream.Close()
	tar := shown.counting(stream)
	if format == archive.Directory {
		return in.unpack(destination, tar)
	}
	compressed := archive.Compress(tar, format)
	defer compressed.Close()
	if destination == "-" {
		return in.printContent(compressed)
	}
	if err := archive.RefuseLink(destination); err != nil {
		return err
	}
	written, err := save(destination, compressed)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot write %q: %w; choose another destination", destination, pathErr.Err)
	} else if err != nil {
		return err
	}
	return in.print(map[string]any{"path": destination, "format": format, "size": written}, func(p *page) {
		p.linef("exported to %s (%s)", plain(destination), size(written))
	})
}

func (in *invocation) unpack(destination string, tar io.Reader) error {
	done, err := archive.Unpack(destination, archive.FromTar(tar))
	if fromDaemon, ok := errors.AsType[*client.Error](err); ok {
		return fromDaemon // The archive broke off because of it.
	} else if err != nil {
		return err
	}
	return in.print(map[string]any{"path": destination, "format": archive.Directory, "entries": done.Entries, "lost": done.Lost}, func(p *page) {
		p.linef("exported %s to %s", counted(done.Entries, "entry"), plain(destination))
		if done.Lost > 0 {
			p.linef("left out %d privileges, and devices or extended attributes that you cannot make there; a tar file keeps them", done.Lost)
		}
	})
}
