package main

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

func compareCommands() []command {
	selectionFlags := func(more ...cli.Flag) []cli.Flag {
		return append(more, repeatable("path", "only what is at or below `PATH`"),
			repeatable("exclude", "leave out what matches `PATTERN`, written as in .gitignore"), toggle("gitignore", "leave out what .gitignore files do"))
	}
	return []command{
		{
			name: "diff", operands: "REF [REF]", summary: "show what differs between two states, or since the fork point or last snapshot",
			example: "loam diff demo@before-refactor demo --stat", action: withDaemon(showDiff),
			flags: selectionFlags(toggle("patch", "print a patch for git apply"), toggle("stat", "count the lines added and removed")),
		},
		{
			name: "merge", operands: "SOURCE TARGET", summary: "bring what a fork changed into a live state", example: "loam merge try-2 demo", action: withDaemon(merge),
			flags: selectionFlags(toggle("dry-run", "only say what would change"), option("prefer", "let `SIDE` win conflicts: source or target"),
				toggle("markers", "keep both sides of a conflict in text, between markers"), toggle("memories", "merge the source's forked /memories too"),
				option("base", "merge from the snapshot `REF`, not from the nearest common one")),
		},
	}
}

func (in *invocation) selection() client.Selection {
	return client.Selection{Paths: in.paths(), Exclude: in.StringSlice("exclude"), Gitignore: in.Bool("gitignore")}
}

var kindColours = map[string]colour{"added": green, "modified": yellow, "deleted": red, "renamed": cyan}

func changeName(c client.Change) string {
	if c.Kind == "renamed" {
		return plain(exact(c.From, c.RawFrom)) + " -> " + plain(exact(c.Path, c.RawPath))
	}
	return plain(exact(c.Path, c.RawPath))
}

func (s *screen) changes(changes []client.Change) {
	for _, c := range changes {
		fmt.Fprintln(s, s.paint(kindColours[c.Kind], fmt.Sprintf("%-9s", c.Kind)), changeName(c))
	}
}

var omissions = map[string]string{"binary": "Binary file", "large": "Large file", "special": "Directory or special file", "git": "Git's own file"}

func (s *screen) stat(changes []client.Change) {
	const widest = 60
	width, added, removed := 0, 0, 0
	for _, c := range changes {
		width, added, removed = min(widest, max(width, len(changeName(c)))), added+c.Added, removed+c.Removed
	}
	for _, c := range changes {
		counts := s.paint(green, fmt.Sprint("+", c.Added)) + " " + s.paint(red, fmt.Sprint("-", c.Removed))
		if c.Omitted != "" {
			counts = strings.ToLower(omissions[c.Omitted])
		}
		fmt.Fprintf(s, " %-*s | %s\n", width, changeName(c), counts)
	}
	fmt.Fprintf(s, " %s changed, %s added, %d removed\n", counted(len(changes), "path"), counted(added, "line"), removed)
}

// patch names what it leaves out first, where git apply passes over it.
func (s *screen) patch(changes []client.Change) {
	for _, c := range changes {
		if c.Omitted != "" {
			fmt.Fprintf(s, "%s %s: %s\n", omissions[c.Omitted], c.Kind, changeName(c))
		}
	}
	for _, c := range changes {
		text, inHeader := exact(c.Patch, c.RawPatch), false
		if !s.terminal {
			s.WriteString(text)
			continue
		}
		for line := range strings.Lines(text) {
			inHeader = line[0] == 'd' || inHeader && line[0] != '@'
			c := map[byte]colour{'+': green, '-': red, '@': cyan}[line[0]]
			if inHeader {
				c = bold
			}
			cells := strings.Split(strings.TrimSuffix(line, "\n"), "\t")
			for i, cell := range cells {
				cells[i] = shown(cell)
			}
			fmt.Fprintln(s, s.paint(c, strings.Join(cells, "\t")))
		}
	}
}

func showDiff(in *invocation, c *client.Client) error {
	req := client.DiffRequest{To: in.operand(0), Selection: in.selection(), Stat: in.Bool("stat"), Patch: in.Bool("patch")}
	if len(in.operands) > 1 {
		req.From, req.To = in.operand(0), in.operand(1)
	}
	diff, err := c.Diff(in.ctx, req)
	if err != nil {
		return err
	}
	s := in.screen()
	switch {
	case in.Bool("json"):
		return in.print(diff, nil)
	case req.Stat:
		s.stat(diff.Changes)
	case !req.Patch:
		s.changes(diff.Changes)
	}
	if req.Patch {
		s.patch(diff.Changes)
	}
	_, err = io.WriteString(in.stdout, s.String())
	return err
}

var conflictReasons = map[string]string{
	"text": "both changed the same lines", "content": "both changed it, and it does not merge by line",
	"deleted": "one side deleted what the other changed", "renamed": "each side moved it elsewhere",
	"type": "the sides have different kinds of file", "attributes": "both changed its mode, owner or extended attributes",
	"unit": "both changed it, and it merges only as a whole",
}

func merge(in *invocation, c *client.Client) error {
	req := client.MergeRequest{Source: in.operand(0), Target: in.operand(1), Base: in.String("base"), Selection: in.selection(),
		DryRun: in.Bool("dry-run"), Prefer: strings.ToLower(in.String("prefer")), Markers: in.Bool("markers"), Memories: in.Bool("memories")}
	if in.IsSet("prefer") && !slices.Contains([]string{"source", "target"}, req.Prefer) {
		return fault.Usage.Errorf("--prefer cannot be %.40q; use source or target", req.Prefer)
	}
	merged, err := c.Merge(in.ctx, req)
	if err != nil {
		return err
	}
	err = in.print(merged, func(p *page) {
		s := in.screen()
		if len(merged.Conflicts) == 0 {
			s.changes(merged.Changes)
		}
		for _, conflict := range merged.Details {
			outcome := s.paint(red, "conflict ")
			if conflict.SettledBy != "" {
				outcome = "settled by " + conflict.SettledBy + ":"
			}
			fmt.Fprintf(s, "%s %s (%s)\n", outcome, plain(exact(conflict.Path, conflict.RawPath)), conflictReasons[conflict.Reason])
		}
		switch p.WriteString(s.String()); {
		case merged.Undo != "":
			p.rewritten("merged "+plain(req.Source)+" into "+plain(req.Target), merged.Restored)
		case len(merged.Conflicts) == 0:
			p.linef("would change %s; nothing was changed", counted(len(merged.Changes), "path"))
		}
		if merged.Partial && len(merged.Conflicts) == 0 {
			p.linef("the source has changes outside the selection, which a later merge can bring")
		}
	})
	if err == nil && len(merged.Conflicts) > 0 {
		err = fault.Conflict.Errorf("%s, so nothing was changed; settle them with --prefer source, --prefer target or, in text, --markers", counted(len(merged.Conflicts), "conflict"))
	}
	return err
}
