package main

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

func remoteCommands() []command {
	return []command{{
		name: "sync", operands: "[REF]", summary: "wait until the bucket has every write so far", example: "loam sync demo", action: withDaemon(withProgress("syncing", syncRemote)),
		flags: []cli.Flag{option("prefer", "the `SIDE` that wins a conflict in /memories: local or remote")},
	}}
}

func waitFlag() cli.Flag {
	return option("wait", "return once the snapshot is durable in `PLACE`: local or remote")
}

// localOrRemote reads a flag that is one of those words, or absent.
func (in *invocation) localOrRemote(flag string) (string, error) {
	word := strings.ToLower(in.String(flag))
	if in.IsSet(flag) && !slices.Contains([]string{"local", "remote"}, word) {
		return "", fault.Usage.Errorf("--%s cannot be %.40q; use local or remote", flag, word)
	}
	return word, nil
}

func syncRemote(in *invocation, c *client.Client) error {
	prefer, err := in.localOrRemote("prefer")
	if err != nil {
		return err
	}
	go in.progress.follow(in.ctx, func() (string, bool) {
		status, err := c.Status(in.ctx)
		if err != nil || status.Remote == nil {
			return "", false
		}
		return size(status.Remote.UnsentBytes) + " unsent", true
	})
	status, err := c.Sync(in.ctx, client.SyncRequest{Ref: in.operand(0), Prefer: client.Prefer(prefer)})
	if err != nil {
		return err
	}
	return in.print(status, func(p *page) { p.linef("synced with %s", plain(status.URL)) })
}

func (p *page) remote(status client.Status) {
	r := status.Remote
	if r == nil {
		return
	}
	p.linef("remote\t%s, as host %s", plain(r.URL), plain(r.Host))
	if r.Failure != "" {
		p.linef("failure\t%s", oneLine(r.Failure))
	}
	p.linef("fetched\t%s on demand and %s ahead; %s cached", size(status.RemoteBytesRead), size(status.RemoteBytesPrefetched), size(r.CacheBytes))
	if r.UnsentBytes == 0 && len(r.Unsent) == 0 {
		p.row("unsent", "nothing")
	} else {
		p.linef("unsent\t%s, for %v: %s", size(r.UnsentBytes), time.Duration(r.UnsentSeconds)*time.Second, plain(orDash(strings.Join(r.Unsent, ", "))))
	}
	p.unmerged(r.Unmerged)
	for _, fenced := range r.Fenced {
		p.linef("fenced\thost %s took over %s; unsent work: %s", plain(fenced.Host), plain(fenced.Ref), cmp.Or(fenced.Fork, "none"))
	}
}

func (p *page) unmerged(problems []string) {
	for _, problem := range problems {
		p.linef("unmerged\t%s", oneLine(problem))
	}
}

// otherHosts tells what a mount met of them.
func (p *page) otherHosts(m client.Mount) {
	for _, taken := range m.TakenOver {
		p.linef("took %s over from host %s, as that sent it %s", plain(taken.Ref), plain(taken.Host), humanize.Time(taken.Sent))
	}
	p.unmerged(m.Unmerged)
}
