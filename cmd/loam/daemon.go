package main

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/daemon"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
)

func daemonCommands() []command {
	return []command{
		{
			name: "daemon", summary: "serve a home", example: "loam daemon --detach --policy policy.toml", action: serve,
			flags: []cli.Flag{
				toggle("detach", "run in the background, and return once ready"),
				option("policy", "read routes, quotas and limits from `FILE`"),
				option("volume-plugin", "serve Docker's volume plugin protocol on `SOCKET`"),
				option("group", "let the members of `GROUP` use the host socket"),
				option("remote", "share everything with other hosts through `s3://BUCKET/PREFIX`"),
				option("key-file", "the remote's secret is in `FILE`, which is generated for an empty prefix"),
				option("cache-size", "keep at most `N` bytes of the remote on this disk: 10GiB by default"),
				option("metrics", "serve Prometheus metrics and the health check at `ADDR`, such as 127.0.0.1:9464"),
			},
			subcommands: []command{
				{name: "stop", summary: "unmount every sandbox and end the daemon", example: "loam daemon stop", action: withDaemon(stop)},
				{name: "restart", summary: "swap the worker, and reread the policy, under live mounts", example: "loam daemon restart", action: withDaemon(restart)},
			},
		},
		{name: "status", summary: "show the daemon's mounts and space", example: "loam status --json", flags: []cli.Flag{measureFlag()}, action: withDaemon(status)},
		{name: "version", summary: "show the version of this binary", example: "loam version", action: version},
	}
}

func serve(in *invocation) error {
	options, err := in.location()
	rules, policyErr := in.path("policy")
	plugin, pluginErr := in.path("volume-plugin")
	keyFile, keyErr := in.path("key-file")
	if err := cmp.Or(err, policyErr, pluginErr, keyErr); err != nil {
		return err
	}
	options.Policy, options.VolumePlugin, options.Group, options.Metrics = rules, plugin, in.String("group"), in.String("metrics")
	options.Remote, options.KeyFile = in.String("remote"), keyFile
	if in.IsSet("cache-size") {
		if options.CacheBytes, err = policy.ParseSize(in.String("cache-size")); err != nil {
			return err
		}
	}
	if !in.Bool("detach") {
		return daemon.Run(options)
	}
	if err := daemon.Detach(options); err != nil {
		return err
	}
	status, err := client.New(options.Socket, "").Status(in.ctx)
	if err != nil {
		return err
	}
	return in.print(status, func(p *page) { p.linef("serving %s (pid %d)", plain(status.Home), status.SupervisorPID) })
}

func stop(in *invocation, c *client.Client) error {
	stopped, err := daemon.Stop(in.ctx, c)
	if err != nil {
		return err
	}
	return in.print(stopped, func(p *page) {
		p.linef("stopped the daemon of %s", plain(stopped.Home))
		p.unmerged(stopped.Unmerged)
	})
}

func restart(in *invocation, c *client.Client) error {
	status, err := c.Restart(in.ctx)
	if err != nil {
		return err
	}
	return in.print(status, func(p *page) { p.linef("restarted the worker (pid %d, version %s)", status.WorkerPID, status.Version) })
}

func status(in *invocation, c *client.Client) error {
	if err := in.measure(c); err != nil {
		return err
	}
	status, err := c.Status(in.ctx)
	if err != nil {
		return err
	}
	return in.print(status, func(p *page) {
		p.row("home", status.Home)
		p.row("version", status.Version)
		p.linef("processes\tsupervisor %d, worker %d", status.SupervisorPID, status.WorkerPID)
		p.row("on disk", size(status.StoredBytes))
		p.space(status.Space)
		p.remote(status)
		p.linef("mounts\t%d", len(status.Mounts))
		if len(status.Mounts) > 0 {
			p.linef("\nSANDBOX\tUSER\tRUNS\tSINCE\tDIRECTORY")
		}
		for _, m := range status.Mounts {
			mounted := ref.Ref{Kind: ref.Sandbox, Name: m.Sandbox, Snapshot: m.Snapshot}
			p.row(mounted.String(), m.User, strconv.Itoa(m.Runs), humanize.Time(m.Since), orDash(strings.Join(m.Dirs, ", ")))
		}
		for _, m := range status.Mounts {
			p.unavailable(m.Sandbox, m.Unavailable)
		}
	})
}

func version(in *invocation) error {
	return in.print(map[string]string{"version": daemon.Version()}, func(p *page) { p.linef("loam %s", daemon.Version()) })
}
