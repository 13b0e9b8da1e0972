package main

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/ref"
)

func historyCommands() []command {
	return append([]command{
		{
			name: "snapshot", operands: "REF [NAME]", summary: "take a snapshot", example: "loam snapshot demo before-refactor", action: withDaemon(takeSnapshot),
			flags: []cli.Flag{repeatable("label", "label it with `KEY=VALUE`"), toggle("if-changed", "with no name or label, give the latest snapshot if nothing changed since"), waitFlag()},
		},
		{
			name: "fork", operands: "REF NEW", summary: "make a copy-on-write copy of a sandbox or a drive", example: "loam fork demo@before-refactor try --count 8", action: withDaemon(fork),
			flags: []cli.Flag{
				option("user", "give the fork to `USER`"),
				&cli.IntFlag{Name: "count", Usage: "make `N` forks, named NEW-1 and so on", DefaultText: "one, named NEW"},
				option("memories", "`MODE` of the fork's /memories: shared, ro or fork"),
			},
		},
		{
			name: "restore", operands: "REF", summary: "rewind to a snapshot in place, mounted or not", example: "loam restore demo@before-refactor", action: withDaemon(restore),
			flags: []cli.Flag{
				repeatable("path", "restore only `PATH`"),
				option("into", "make `SANDBOX` adopt the state of REF, such as a fork's"),
				toggle("memories", "with --into, merge what the fork's /memories learned"),
				toggle("keep-transcript", "leave the transcript as it is"),
			},
		},
		{
			name: "log", operands: "REF", summary: "list snapshots, newest first", example: "loam log demo", action: withDaemon(showLog),
			flags: []cli.Flag{repeatable("label", "only those labelled `KEY=VALUE`"), repeatable("path", "only those that changed `PATH`")},
		},
		{name: "tree", summary: "draw which sandboxes and drives were forked from which", example: "loam tree", action: withDaemon(showTree), flags: []cli.Flag{option("user", "only those of `USER`")}},
	}, compareCommands()...)
}

func takeSnapshot(in *invocation, c *client.Client) error {
	labels, err := ref.ParsePairs("label", in.StringSlice("label"))
	wait, waitErr := in.localOrRemote("wait")
	if err := cmp.Or(err, waitErr); err != nil {
		return err
	}
	taken, err := c.Snapshot(in.ctx, client.SnapshotRequest{Ref: in.operand(0), Name: in.operand(1), Labels: labels, IfChanged: in.Bool("if-changed"), Wait: client.Wait(wait)})
	if err != nil {
		return err
	}
	return in.print(taken, func(p *page) {
		if taken.Name == "" {
			p.linef("snapshot %s", plain(taken.Ref))
		} else {
			p.linef("snapshot %s (%s)", plain(strings.TrimSuffix(taken.Ref, taken.ID)+taken.Name), taken.ID)
		}
		p.paths("left out", taken.Excluded)
	})
}

func fork(in *invocation, c *client.Client) error {
	user, userErr := in.user()
	count, countErr := in.positive("count")
	memories, memoriesErr := in.memories()
	if err := cmp.Or(userErr, countErr, memoriesErr); err != nil {
		return err
	}
	forked, err := c.Fork(in.ctx, client.ForkRequest{Ref: in.operand(0), Name: in.operand(1), User: user, Count: count, Memories: memories})
	if err != nil {
		return err
	}
	return in.print(forked, func(p *page) {
		for _, name := range forked.Names {
			p.linef("forked %s from %s", name, forked.From)
		}
		p.paths("left out", forked.Excluded)
	})
}

func restore(in *invocation, c *client.Client) error {
	restored, err := c.Restore(in.ctx, client.RestoreRequest{Ref: in.operand(0), Into: in.String("into"), Paths: in.paths(),
		Memories: in.Bool("memories"), KeepTranscript: in.Bool("keep-transcript")})
	if err != nil {
		return err
	}
	return in.print(restored, func(p *page) {
		p.rewritten("restored "+plain(in.operand(0)), restored)
	})
}

// rewritten says what was done to a live state, and how to undo it.
func (p *page) rewritten(done string, result client.Restored) {
	p.linef("%s; to undo: loam restore %s", done, shellWord(result.Undo))
	for _, route := range result.UndoShared {
		p.linef("%s is shared; to undo that too: loam restore %s --path %s", plain(route), shellWord(result.Undo), shellWord(route))
	}
	for i, path := range result.StillOpen {
		if result.RawStillOpen != nil {
			path = string(result.RawStillOpen[i])
		}
		p.linef("a process still holds the old %s", plain(path))
	}
}

func showLog(in *invocation, c *client.Client) error {
	labels, err := ref.ParsePairs("label", in.StringSlice("label"))
	if err != nil {
		return err
	}
	log, err := c.Log(in.ctx, client.LogRequest{Ref: in.operand(0), Labels: labels, Paths: in.paths()})
	if err != nil {
		return err
	}
	return in.print(log, func(p *page) {
		p.row("ID", "NAME", "TAKEN", "REASON", "LABELS")
		for _, snap := range log {
			var pairs []string
			for _, key := range slices.Sorted(maps.Keys(snap.Labels)) {
				pairs = append(pairs, key+"="+snap.Labels[key])
			}
			p.row(snap.ID, orDash(snap.Name), humanize.Time(snap.Time), snap.Reason, orDash(strings.Join(pairs, " ")))
		}
	})
}
