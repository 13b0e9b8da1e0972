package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/retention"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/internal/supervisor"
	"github.com/loamfs/loam/internal/unixsock"
	"github.com/loamfs/loam/snapshot"
)

// A fixture is the real server over a real store, with nothing mounted.
type fixture struct {
	t       *testing.T
	server  *Server
	process *countingProcess
	socket  string
	host    *client.Client
}

type countingProcess struct{ orders int }

func (*countingProcess) Status() client.Status { return client.Status{} }
func (*countingProcess) Answered()             {}
func (p *countingProcess) Stop() error         { p.orders++; return nil }
func (p *countingProcess) Restart() error      { p.orders++; return nil }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantCode(t *testing.T, code client.Code, err error) {
	t.Helper()
	if !errors.Is(err, code) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with the code %s", err, code)
	}
}

func second[T any](_ T, err error) error { return err }

func newFixture(t *testing.T, adjust func(*policy.Policy)) *fixture {
	rules := policy.Default()
	rules.Socket.RequestsPerSecond = 1 << 20
	if adjust != nil {
		adjust(rules)
	}
	log := slog.New(slog.DiscardHandler)
	library := must(snapshot.Open(disk.At(t.TempDir()), snapshot.Options{Log: log}))
	sandboxes := sandbox.New(sandbox.Config{Log: log, Policy: rules, Library: library})
	f := &fixture{t: t, process: &countingProcess{}}
	artifacts := artifact.NewStore(library, sandboxes)
	keeper := retention.New(retention.Config{Log: log, Library: library, Sandboxes: sandboxes, Artifacts: artifacts})
	f.server = New(Config{Log: log, Socket: rules.Socket, Process: f.process, Library: library, Sandboxes: sandboxes, Artifacts: artifacts, Retention: keeper})
	var listener net.Listener
	f.socket, listener = f.listen()
	f.server.ServeHost(listener)
	f.host = client.New(f.socket, "")
	t.Cleanup(func() {
		f.server.Drain(t.Context())
		sandboxes.Close()
		if err := library.Close(); err != nil {
			t.Error(err)
		}
	})
	return f
}

func (f *fixture) listen() (string, net.Listener) {
	path := filepath.Join(f.t.TempDir(), "control.sock")
	file := must(supervisor.Listen(path, 0o600))
	defer file.Close()
	return path, must(net.FileListener(file))
}

// ownSocket serves the socket that a mount of the default tenant's sandbox would have.
func (f *fixture) ownSocket(sandboxRef string) string {
	path, listener := f.listen()
	f.server.ServeSandbox(sandbox.Self{Tenant: client.DefaultTenant, Ref: must(ref.Parse(sandboxRef))}, listener)
	return path
}

func manifestOf(entries ...policy.Entry) json.RawMessage {
	return must(json.Marshal(policy.Manifest{Entries: entries}))
}

func file(path, content string) policy.Entry { return policy.Entry{Path: path, Content: &content} }

func (f *fixture) create(name string, options client.Options, entries ...policy.Entry) {
	if len(entries) > 0 {
		options.Manifest = manifestOf(entries...)
	}
	must(f.host.Create(f.t.Context(), client.OpenRequest{Sandbox: name, Options: options}))
}

func text(content io.ReadCloser, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer content.Close()
	data, err := io.ReadAll(content)
	return string(data), err
}

// A rawRequest is what any program could write to a socket.
type rawRequest struct{ method, target, body, tenant string }

type rawReply struct {
	status int
	body   string
}

func (r rawRequest) send(socket string) rawReply {
	transport := &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return unixsock.Dial(ctx, socket)
	}}
	req := must(http.NewRequest(r.method, "http://loam"+r.target, strings.NewReader(r.body)))
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded") // As curl -d sends.
	if r.tenant != "" {
		req.Header.Set(client.TenantHeader, r.tenant)
	}
	resp, err := transport.RoundTrip(req)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	return rawReply{resp.StatusCode, string(must(io.ReadAll(resp.Body)))}
}
