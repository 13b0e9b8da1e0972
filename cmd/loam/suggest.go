package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/xrash/smetrics"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/ref"
)

// closest returns the candidate that word is most likely a slip for, or "".
func closest(word string, candidates []string) (best string) {
	const longestName, alike = 128, 0.82
	if len(word) > longestName {
		return ""
	}
	most := alike
	for _, candidate := range candidates {
		if likeness := smetrics.JaroWinkler(strings.ToLower(word), strings.ToLower(candidate), 0.7, 4); likeness > most {
			best, most = candidate, likeness
		}
	}
	return best
}

func didYouMean(suggestion string) string {
	if suggestion == "" {
		return ""
	}
	return fmt.Sprintf(" (did you mean %q?)", suggestion)
}

// otherToolsVerbs maps what people type from habit to the command that does it here.
var otherToolsVerbs = map[string]string{
	"start": "daemon --detach", "serve": "daemon --detach", "init": "create", "new": "create", "exec": "run", "shell": "run",
	"delete": "rm", "remove": "rm", "snapshots": "log", "history": "log", "clone": "fork", "checkout": "restore", "rollback": "restore",
}

// suggestVerb also finds a command whose group was left out, such as "stop".
func (c command) suggestVerb(word string) string {
	if verb := otherToolsVerbs[word]; verb != "" && (c.name == "loam" || strings.HasPrefix(verb, c.name+" ")) {
		return "loam " + verb
	}
	var names []string
	for _, sub := range c.visibleCommands() {
		if _, ok := sub.subcommand(word); ok {
			return sub.name + " " + word
		}
		names = append(names, sub.name)
	}
	return closest(word, names)
}

func (c command) suggestFlag(name string) string {
	names := []string{"help"}
	for _, flag := range c.allFlags() {
		names = append(names, flag.Names()[0])
	}
	if best := closest(name, names); best != "" {
		return "--" + best
	}
	return ""
}

// suggestRef adds to a "not found" the sandbox, drive or snapshot that was probably meant.
// That takes requests, so it is only done for a person.
func (in *invocation) suggestRef(c *client.Client, err error) error {
	if !errors.Is(err, client.NotFound) || !in.watched() {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(in.ctx), lookupTimeout) // An interruptible action ends its context.
	defer cancel()
	for _, text := range in.existingRefs() {
		text, _ = ref.SplitPath(text)
		name, snapshot, _ := strings.Cut(text, "@")
		if known := in.refNames(ctx, c, true); !slices.Contains(known, name) {
			if best := closest(name, known); best != "" {
				return fmt.Errorf("%w%s", err, didYouMean(best))
			}
		} else if snapshot, _, _ = strings.Cut(snapshot, "~"); snapshot != "" {
			if known := append(snapshotNames(ctx, c, name), "turn"); !slices.Contains(known, snapshot) {
				if best := closest(snapshot, known); best != "" {
					return fmt.Errorf("%w%s", err, didYouMean(name+"@"+best))
				}
			}
		}
	}
	return err
}

// existingRefs returns the operands and flags that name something which must exist.
func (in *invocation) existingRefs() (refs []string) {
	mayCreate := in.command.flag("existing") != nil && !in.Bool("existing")
	for i, operand := range in.operands {
		if in.command.operandKind(i).namesRef() && !mayCreate {
			refs = append(refs, operand)
		}
	}
	for _, flag := range in.command.flags {
		if name := flag.Names()[0]; kindOf(placeholder(flag)).namesRef() && in.IsSet(name) {
			refs = append(refs, in.String(name))
		}
	}
	return refs
}
