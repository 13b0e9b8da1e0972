package main

import (
	"os"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/daemon"
	"github.com/loamfs/loam/internal/mcpserver"
)

func mcpCommands() []command {
	return []command{{
		name: "mcp", summary: "serve a sandbox's snapshots to its agent as MCP tools, on stdin and stdout",
		example: "loam mcp --socket /mnt/demo/.loam/control.sock", action: withDaemon(serveMCP),
	}}
}

func serveMCP(in *invocation, c *client.Client) error {
	if in.socket() == "" {
		return mcpserver.ErrNoSandbox
	}
	return mcpserver.Serve(in.ctx, c, daemon.Version(), os.Stdin, os.Stdout)
}
