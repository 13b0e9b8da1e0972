package main

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/ref"
)

// lookupTimeout bounds the requests that only help a person to spell a name.
const lookupTimeout = 3 * time.Second

// A kind is what an operand or a flag's value names, as its placeholder in the help tells.
type kind int

const (
	anyText kind = iota
	hostPath
	sandboxName
	sandboxRef // A sandbox, or a snapshot of one.
	anyRef
	refAndPath
)

func (k kind) namesRef() bool { return k >= sandboxName }

func kindOf(placeholder string) kind {
	switch placeholder {
	case "DIR", "DEST", "FILE", "SOCKET", "SOURCE":
		return hostPath
	case "SANDBOX", "[SANDBOX]", "SANDBOX|ID":
		return sandboxName
	case "SANDBOX[@SNAPSHOT]":
		return sandboxRef
	case "REF", "[REF]", "REF[:PATH]", "GOOD", "BAD", "TARGET":
		return anyRef
	case "REF:PATH", "SANDBOX:PATH":
		return refAndPath
	}
	return anyText
}

func (c command) operandKind(i int) kind {
	switch names := strings.Fields(c.operands); {
	case i >= len(names):
		return anyText
	case names[i] == "SOURCE" && slices.Contains(names, "TARGET"):
		return anyRef
	default:
		return kindOf(names[i])
	}
}

func usageOf(flag cli.Flag) string { return flag.(cli.DocGenerationFlag).GetUsage() }

// placeholder returns the word that a flag's usage has in backquotes.
func placeholder(flag cli.Flag) string {
	_, rest, _ := strings.Cut(usageOf(flag), "`")
	word, _, _ := strings.Cut(rest, "`")
	return word
}

// refNames lists what there is. A failure leaves nothing to offer, and is not worth a word.
func (in *invocation) refNames(ctx context.Context, c *client.Client, drives bool) (names []string) {
	if in.socket() == mount.SocketPath {
		return []string{client.Self}
	}
	entries, _ := c.List(ctx, client.ListRequest{})
	for _, entry := range entries {
		if drives || entry.Kind == string(ref.Sandbox) {
			names = append(names, entry.Ref)
		}
	}
	return names
}

// snapshotNames is refNames for what may follow an "@".
func snapshotNames(ctx context.Context, c *client.Client, of string) (names []string) {
	log, _ := c.Log(ctx, client.LogRequest{Ref: of})
	if len(log) > 0 {
		names = append(names, "latest")
	}
	for _, snapshot := range log {
		if snapshot.Name != "" {
			names = append(names, snapshot.Name)
		}
	}
	return names
}
