package main

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
)

func sandboxCommands() []command {
	return []command{
		{
			name: "run", operands: "SANDBOX", runsCommand: true, summary: "run a command with a sandbox's routes at their real paths",
			example: "loam run demo -- bash", action: withDaemon(run),
			flags: openFlags(option("image", "run in a container of `IMAGE`"), option("runtime", "the container `ENGINE`: podman or docker"),
				repeatable("bind", "show the command a directory of the host: `DIR:PATH[:ro]`")),
		},
		{
			name: "mount", operands: "SANDBOX[@SNAPSHOT] DIR", summary: "create or resume a sandbox below a directory",
			example: "loam mount demo /mnt/demo --user alice", flags: openFlags(), action: withDaemon(mountAt),
		},
		{
			name: "attach", operands: "SANDBOX", summary: "create or resume a sandbox inside a running container",
			example: "loam attach demo --pid 4242", action: withDaemon(attach),
			flags: openFlags(&cli.IntFlag{Name: "pid", Usage: "any process `N` of the container", DefaultText: "none"}),
		},
		{
			name: "create", operands: "SANDBOX", summary: "make a fresh sandbox and leave it unmounted",
			example: "loam create job-7 --from drive/template", flags: openFlags(), action: withDaemon(create),
		},
		{name: "unmount", operands: "SANDBOX", summary: "unmount a sandbox and snapshot it", example: "loam unmount demo", action: withDaemon(unmount)},
		{
			name: "list", summary: "list sandboxes and drives", example: "loam list --user alice", action: withDaemon(list),
			flags: []cli.Flag{option("user", "only those of `USER`"), measureFlag()},
		},
		{
			name: "rm", operands: "REF", summary: "remove a sandbox, a drive or one snapshot", example: "loam rm try-2", action: withDaemon(remove),
			flags: []cli.Flag{toggle("artifacts", "remove the sandbox's artifacts too, which frees its name")},
		},
		{name: "drive", summary: "make drives", subcommands: []command{{
			name: "create", operands: "NAME", summary: "make a drive", example: "loam drive create template --from demo@v1:/workspace", action: withDaemon(createDrive),
			flags: []cli.Flag{
				option("size", "hold at most `N` bytes: 1TiB by default, 16TiB at most"),
				option("from", "start with the directory `REF:PATH`"),
				option("user", "the drive belongs to `USER`, not to the tenant"),
			},
		}}},
	}
}

func mountAt(in *invocation, c *client.Client) error {
	req, err := in.openRequest()
	if err != nil {
		return err
	}
	dir, err := filepath.Abs(in.operand(1))
	if err != nil {
		return err
	}
	if plain(dir) != dir {
		return fault.Usage.Errorf("the mount point %q is not printable text; choose another directory", dir)
	}
	if err := in.ensureDaemon(); err != nil {
		return err
	}
	m, err := c.Mount(in.ctx, client.MountRequest{OpenRequest: req, Dir: dir})
	if err != nil {
		return err
	}
	return in.print(m, func(p *page) {
		p.linef("mounted %s at %s (%s)", req.Sandbox, plain(m.Dir), m.Source)
		p.otherHosts(m)
		for _, route := range m.Routes {
			p.row("  "+route.Path, route.Backend, map[bool]string{false: "read-write", true: "read-only"}[route.ReadOnly])
		}
		words := slices.Clone(m.Flags)
		for _, name := range slices.Sorted(maps.Keys(m.Env)) {
			words = append(words, "--env", name+"="+m.Env[name])
		}
		for i, word := range words {
			words[i] = shellWord(word)
		}
		p.linef("flags for docker or podman:\n  %s", strings.Join(words, " "))
		p.unavailable(m.Sandbox, m.Unavailable)
		p.unsettled(m.Unsettled)
	})
}

func attach(in *invocation, c *client.Client) error {
	pid, err := in.positive("pid")
	if err != nil {
		return err
	}
	if pid == 0 {
		return fault.Usage.Errorf("--pid is missing; give the id of a process in the container")
	}
	req, err := in.openRequest()
	if err != nil {
		return err
	}
	m, err := c.Attach(in.ctx, client.AttachRequest{OpenRequest: req, PID: pid})
	if err != nil {
		return err
	}
	return in.print(m, func(p *page) {
		p.linef("attached %s to the container of process %d (%s)", req.Sandbox, pid, m.Source)
		p.otherHosts(m)
		p.unavailable(m.Sandbox, m.Unavailable)
		p.unsettled(m.Unsettled)
	})
}

func create(in *invocation, c *client.Client) error {
	req, err := in.openRequest()
	if err != nil {
		return err
	}
	entry, err := c.Create(in.ctx, req)
	if err != nil {
		return err
	}
	return in.print(entry, func(p *page) { p.linef("created %s", entry.Ref) })
}

func unmount(in *invocation, c *client.Client) error {
	if strings.HasPrefix(in.operand(0), "/") || strings.HasPrefix(in.operand(0), ".") {
		return fault.Usage.Errorf("unmount takes a sandbox's name, not the directory %.200q; \"loam status\" shows both", in.operand(0))
	}
	result, err := c.Unmount(in.ctx, client.UnmountRequest{Sandbox: in.operand(0)})
	if err != nil {
		return err
	}
	return in.print(result, func(p *page) {
		if result.Snapshot == "" {
			p.linef("unmounted %s", in.operand(0))
		} else {
			p.linef("unmounted %s at snapshot %s", in.operand(0), result.Snapshot)
		}
		p.paths("a container still has", result.StillShared)
		p.unmerged(result.Unmerged)
	})
}

func list(in *invocation, c *client.Client) error {
	if err := in.measure(c); err != nil {
		return err
	}
	entries, err := c.List(in.ctx, client.ListRequest{User: in.String("user")})
	if err != nil {
		return err
	}
	return in.print(entries, func(p *page) { p.entries(entries) })
}

func remove(in *invocation, c *client.Client) error {
	removed, err := c.Remove(in.ctx, client.RemoveRequest{Ref: in.operand(0), Artifacts: in.Bool("artifacts")})
	if err != nil {
		return err
	}
	return in.print(removed, func(p *page) {
		p.linef("removed %s", plain(removed.Ref))
		if removed.Artifacts > 0 {
			p.linef("artifact versions removed: %d", removed.Artifacts)
		}
	})
}

func createDrive(in *invocation, c *client.Client) (err error) {
	req := client.DriveRequest{Name: strings.TrimPrefix(in.operand(0), "drive/"), From: in.String("from")}
	if req.User, err = in.user(); err != nil {
		return err
	}
	if in.IsSet("size") {
		if req.Size, err = policy.ParseSize(in.String("size")); err != nil {
			return err
		}
		if req.Size == 0 {
			return fault.Usage.Errorf("a drive of no bytes could hold nothing; give a larger --size")
		}
	}
	entry, err := c.CreateDrive(in.ctx, req)
	if err != nil {
		return err
	}
	return in.print(entry, func(p *page) { p.linef("created %s (%s)", entry.Ref, size(entry.Size)) })
}
