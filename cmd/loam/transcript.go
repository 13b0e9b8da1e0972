package main

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"strconv"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/transcript"
)

func transcriptCommands() []command {
	oneStream, anyStream := option("stream", "the stream `NAME`; by default "+client.MainStream), option("stream", "only the stream `NAME`")
	return []command{{name: "transcript", summary: "keep an agent's conversation, which rewinds and forks with its files", subcommands: []command{
		{
			name: "append", operands: "SANDBOX", summary: "append the JSON Lines on stdin, all or none", example: "loam transcript append demo --stream subagents/a1",
			flags: []cli.Flag{oneStream}, action: withDaemon(appendTranscript),
		},
		{
			name: "read", operands: "SANDBOX[@SNAPSHOT]", summary: "print a stream as JSON Lines", example: "loam transcript read demo@turn~1 --last 10", action: withDaemon(readTranscript),
			flags: []cli.Flag{
				oneStream,
				&cli.Int64Flag{Name: "after", Usage: "leave out the first `N` entries", DefaultText: "none"},
				&cli.IntFlag{Name: "last", Usage: "only the last `N` entries", DefaultText: "all"},
			},
		},
		{name: "list", operands: "SANDBOX[@SNAPSHOT]", summary: "list the streams", example: "loam transcript list demo", flags: []cli.Flag{anyStream}, action: withDaemon(listStreams)},
		{
			name: "rm", operands: "SANDBOX", summary: "remove every stream, or one; snapshots keep theirs", example: "loam transcript rm demo --stream subagents/a1",
			flags: []cli.Flag{anyStream}, action: withDaemon(removeTranscript),
		},
	}}}
}

func appendTranscript(in *invocation, c *client.Client) error {
	// Read first, so that a slow writer keeps no request open.
	lines, err := io.ReadAll(io.LimitReader(os.Stdin, transcript.MaxBatchBytes+1))
	if err != nil {
		return err
	}
	if len(lines) > transcript.MaxBatchBytes {
		return transcript.ErrBatchSize
	}
	done, err := c.AppendTranscript(in.ctx, in.operand(0), in.String("stream"), bytes.NewReader(lines))
	if err != nil {
		return err
	}
	return in.print(done, func(p *page) {
		p.linef("appended %d to %s, which now has %d", done.Appended, plain(done.Stream), done.Entries)
		if done.Dropped > 0 {
			p.linef("dropped %d whose uuid it had", done.Dropped)
		}
	})
}

func readTranscript(in *invocation, c *client.Client) error {
	last, err := in.positive("last")
	if err != nil {
		return err
	}
	if in.Int64("after") < 0 {
		return fault.Usage.Errorf("--after cannot be %d; give a number from 0", in.Int64("after"))
	}
	lines, err := c.ReadTranscript(in.ctx, client.TranscriptQuery{Ref: in.operand(0), Stream: in.String("stream"), After: in.Int64("after"), Last: int64(last)})
	if err != nil {
		return err
	}
	defer lines.Close()
	if in.Bool("json") {
		return printEntries(in.stdout, lines, "[", ",", "]\n")
	}
	if isTerminal(in.stdout) {
		return printEntries(in.stdout, lines, "", "", "")
	}
	_, err = io.Copy(in.stdout, lines)
	return err
}

// printEntries writes each entry as equal JSON that a terminal only shows.
func printEntries(to io.Writer, lines io.Reader, start, separator, end string) error {
	in, out, before := bufio.NewReader(lines), bufio.NewWriter(to), ""
	_, _ = out.WriteString(start) // Flush reports a failure.
	for {
		line, err := in.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			_, _ = out.WriteString(end)
			return out.Flush()
		}
		var compact bytes.Buffer
		if err := cmp.Or(err, json.Compact(&compact, line)); err != nil {
			return err
		}
		if _, err := out.WriteString(before + escapeControls(compact.String()) + "\n"); err != nil {
			return err
		}
		before = separator
	}
}

func listStreams(in *invocation, c *client.Client) error {
	streams, err := c.ListStreams(in.ctx, in.operand(0), in.String("stream"))
	if err != nil {
		return err
	}
	return in.print(streams, func(p *page) {
		p.row("STREAM", "ENTRIES", "SIZE", "CHANGED")
		for _, s := range streams {
			p.row(s.Name, strconv.FormatInt(s.Entries, 10), size(s.Bytes), humanize.Time(s.Changed))
		}
	})
}

func removeTranscript(in *invocation, c *client.Client) error {
	done, err := c.RemoveTranscript(in.ctx, in.operand(0), in.String("stream"))
	if err != nil {
		return err
	}
	return in.print(done, func(p *page) { p.linef("streams removed: %d; entries: %d", done.Streams, done.Entries) })
}
