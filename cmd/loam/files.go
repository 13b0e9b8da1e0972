package main

import (
	"fmt"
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
			name := exact(file.Name, file.RawName)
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
