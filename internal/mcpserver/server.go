// Package mcpserver offers a sandbox's history to its agent as tools of the Model Context
// Protocol. It is a client of the sandbox's own socket, so the daemon confines and limits it.
package mcpserver

import (
	"context"
	"errors"
	"io"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

const (
	maxMessageBytes = 1 << 20
	// maxListed bounds each list in a result, which goes into a model's context.
	maxListed = 200

	instructions = "This sandbox's disk keeps snapshots, which take milliseconds. Take one before a risky step, " +
		"review your work with diff, and restore if it went wrong. Promote the files that must outlive the sandbox."
)

// ErrNoSandbox is the failure to serve anywhere but on a sandbox's own socket.
var ErrNoSandbox = fault.Usage.Errorf("mcp serves one sandbox; start it as \"loam run SANDBOX -- loam mcp\", or with --socket DIR/.loam/control.sock of a mount")

// Serve answers one client until its input ends.
func Serve(ctx context.Context, loam *client.Client, version string, in io.ReadCloser, out io.WriteCloser) error {
	// Only the host socket does not know Self. A policy may refuse ls and still allow the tools.
	switch _, err := loam.ListFiles(ctx, client.Self, "/"); {
	case errors.Is(err, client.NotFound):
		return ErrNoSandbox
	case err != nil && !errors.Is(err, client.Refused):
		return err
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "loam", Version: version}, &mcp.ServerOptions{Instructions: instructions})
	addTool(server, loam, snapshotTool, takeSnapshot)
	addTool(server, loam, historyTool, listHistory)
	addTool(server, loam, diffTool, compare)
	addTool(server, loam, restoreTool, restore)
	addTool(server, loam, promoteTool, promote)
	err := server.Run(ctx, &mcp.IOTransport{Reader: in, Writer: out, MaxLineLength: maxMessageBytes})
	if err != nil && ctx.Err() == nil {
		return fault.Usage.Errorf("the MCP session broke off (%w); send one JSON-RPC message of up to %d bytes on each line", err, maxMessageBytes)
	}
	return err
}

// An effect is what a tool does to the sandbox. Clients decide by it when to ask their user.
type effect int

const (
	reads effect = iota
	adds
	replaces
)

type tool struct {
	name        string
	effect      effect
	description string
}

// addTool derives the schemas from the types. A failure is a result that the model reads, not an error of the protocol.
func addTool[In, Out any](server *mcp.Server, loam *client.Client, t tool, call func(context.Context, *client.Client, In) (Out, error)) {
	hints := &mcp.ToolAnnotations{ReadOnlyHint: t.effect == reads, DestructiveHint: new(t.effect == replaces), OpenWorldHint: new(false)}
	mcp.AddTool(server, &mcp.Tool{Name: t.name, Description: t.description, Annotations: hints},
		func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
			out, err := call(ctx, loam, in)
			return nil, out, err
		})
}

// at returns the ref of one of the sandbox's snapshots, or with "" of its live state.
func at(snapshot string) string {
	if snapshot == "" {
		return client.Self
	}
	return client.Self + "@" + snapshot
}

func first[T any](list []T, limit int) []T { return list[:min(len(list), limit)] }
