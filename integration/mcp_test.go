package integration

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// mcpAgent is the official MCP client, connected to a command.
type mcpAgent struct {
	*machine
	session *mcp.ClientSession
}

type toolArguments = map[string]any

// toolResult has the fields of all the tools' results.
type toolResult struct {
	ID, Name, Undo, SHA256 string
	Version, More          int
	Snapshots              []struct{ Name string }
	Changes                []struct{ Path, Kind, Patch, Omitted string }
}

func connectMCP(m *machine, server *exec.Cmd) mcpAgent {
	m.t.Helper()
	transport := &mcp.CommandTransport{Command: server, TerminateDuration: time.Minute}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(m.ctx, transport, nil)
	check(m.t, err)
	m.t.Cleanup(func() { _ = session.Close() })
	return mcpAgent{m, session}
}

func (a mcpAgent) attempt(tool string, arguments toolArguments) (text string, failed bool) {
	a.t.Helper()
	result, err := a.session.CallTool(a.ctx, &mcp.CallToolParams{Name: tool, Arguments: arguments})
	check(a.t, err)
	return result.Content[0].(*mcp.TextContent).Text, result.IsError
}

func (a mcpAgent) use(tool string, arguments toolArguments) toolResult {
	a.t.Helper()
	text, failed := a.attempt(tool, arguments)
	if failed {
		a.t.Fatalf("%s failed: %s", tool, text)
	}
	return decode[toolResult](a.t, text)
}

func (a mcpAgent) fails(tool string, arguments toolArguments, mention string) {
	a.t.Helper()
	if text, failed := a.attempt(tool, arguments); !failed || !strings.Contains(text, mention) {
		a.t.Errorf("%s %v should fail with %q: %s", tool, arguments, mention, text)
	}
}

func TestAnAgentUsesItsHistoryThroughMCP(t *testing.T) {
	m := startMachine(t)
	dir := m.mount("demo")
	notes := dir + "/workspace/notes"
	agent := connectMCP(m, m.command("run", "demo", "--", "loam", "mcp"))

	effects := map[string]string{}
	for tool, err := range agent.session.Tools(m.ctx, nil) {
		check(t, err)
		effects[tool.Name] = fmt.Sprint(tool.Annotations.ReadOnlyHint, *tool.Annotations.DestructiveHint)
	}
	wantEqual(t, "which tools only read, and which destroy", effects,
		map[string]string{"snapshot": "false false", "history": "true false", "diff": "true false", "restore": "false true", "promote": "false false"})
	wantEqual(t, "the history at first", agent.use("history", nil).Snapshots, nil)

	writeFile(t, notes, "good\n")
	agent.use("snapshot", toolArguments{"name": "v1", "labels": toolArguments{"state": "green"}})
	writeFile(t, notes, "bad\n")
	changes := agent.use("diff", toolArguments{"from": "v1", "patch": true}).Changes
	wantMention(t, fmt.Sprint(changes), "/workspace/notes modified", "-good\n+bad\n")
	agent.use("snapshot", toolArguments{"name": "v2"})
	wantEqual(t, "the newest", fmt.Sprint(agent.use("history", toolArguments{"limit": 1}).Snapshots), "[{v2}]")
	wantEqual(t, "the older", fmt.Sprint(agent.use("history", toolArguments{"skip": 1}).Snapshots), "[{v1}]")
	wantEqual(t, "the labelled", fmt.Sprint(agent.use("history", toolArguments{"labels": toolArguments{"state": "green"}}).Snapshots), "[{v1}]")

	appending := m.command("transcript", "append", "demo")
	appending.Stdin = strings.NewReader(`{"said":"restore v1"}` + "\n")
	succeed(t, appending)
	m.loam("daemon", "restart")
	undo := agent.use("restore", toolArguments{"snapshot": "v1"}).Undo
	wantFile(t, notes, "good\n")
	wantMention(t, m.loam("transcript", "read", "demo"), "restore v1")
	agent.use("restore", toolArguments{"snapshot": undo, "paths": []string{"notes"}})
	wantFile(t, notes, "bad\n")

	promoted := agent.use("promote", toolArguments{"path": "notes"})
	wantEqual(t, "the hash", promoted.SHA256, fmt.Sprintf("%x", sha256.Sum256([]byte("bad\n"))))
	wantEqual(t, "the artifact", m.loam("artifact", "get", promoted.ID), "bad\n")

	shell(t, dir+"/workspace", `mkdir many; seq 20000 >many/0; for n in {1..250}; do echo $n >many/$n; done`)
	large := agent.use("diff", toolArguments{"from": "v2", "patch": true, "paths": []string{"many"}})
	wantEqual(t, "how many changes are listed", len(large.Changes), 200)
	if text, _ := json.Marshal(large); large.More < 51 || len(text) > 64<<10 || !strings.Contains(string(text), `"budget"`) {
		t.Errorf("a large diff gave %d bytes, and %d more changes", len(text), large.More)
	}
	check(t, agent.session.Close())
}

func TestMCPStaysWithinItsSandboxAndThePolicy(t *testing.T) {
	m := startWithPolicy(t, "[socket]\nverbs = [\"snapshot\", \"diff\", \"restore\"]\n")
	m.loam("create", "other")
	m.loam("snapshot", "other", "theirs")
	dir := m.mount("demo")
	agent := connectMCP(m, m.command("mcp", "--socket", dir+"/.loam/control.sock"))

	agent.use("snapshot", toolArguments{"name": "v1"})
	agent.fails("snapshot", toolArguments{"name": "v1"}, "v1")
	agent.fails("snapshot", toolArguments{"sandbox": "other"}, "sandbox")
	agent.fails("restore", toolArguments{"snapshot": "theirs"}, "theirs")
	agent.fails("restore", toolArguments{"snapshot": "other@theirs"}, "invalid snapshot")
	agent.fails("restore", toolArguments{"snapshot": ""}, "empty")
	agent.fails("restore", toolArguments{"snapshot": "v1", "paths": []string{"/memories"}}, "/memories")
	agent.fails("history", toolArguments{"limit": -1}, "limit")
	agent.fails("promote", toolArguments{"path": "/outputs"}, "policy")
	m.loam("unmount", "demo")
	agent.fails("snapshot", nil, "no daemon answers")
	check(t, agent.session.Close())

	m.refuses(exitUsage, "mcp")
	m.refuses(exitUsage, "mcp", "--socket", m.home+"/control.sock")
	for _, input := range []string{"not JSON\n", `"` + strings.Repeat("x", 2*mib)} {
		server := m.command("run", "demo", "--", "loam", "mcp")
		server.Stdin = strings.NewReader(input)
		result := capture(server)
		wantEqual(t, "the status after bad input", result.code, exitUsage)
		wantMention(t, result.stderr, "JSON-RPC")
	}
}
