package api

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/unixsock"
)

var logSelf = rawRequest{method: http.MethodGet, target: "/v1/snapshots?ref=self"}

// exchange sends raw HTTP on a connection that stays open, and returns the reply's status.
func exchange(conn net.Conn, request string) int {
	must(io.WriteString(conn, request))
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	must(io.Copy(io.Discard, resp.Body))
	return resp.StatusCode
}

func TestRequestSizeIsLimited(t *testing.T) {
	f := newFixture(t, func(p *policy.Policy) { p.Socket.MaxRequestBytes = 100 })
	f.create("mine", client.Options{})
	socket, large := f.ownSocket("mine"), `{"ref":"self"}`+strings.Repeat(" ", 100)
	if got := (rawRequest{http.MethodPost, "/v1/snapshots", large, ""}).send(socket); got.status != http.StatusRequestEntityTooLarge {
		t.Errorf("with a length: %v", got)
	}
	for _, target := range []string{"/v1/snapshots", "/v1/transcript?sandbox=self", "/v1/artifacts/content?sandbox=self&name=a"} {
		for _, header := range []string{"Accept: */*", "Idempotency-Key: k"} {
			conn := must(unixsock.Dial(t.Context(), socket))
			defer conn.Close()
			chunked := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: loam\r\n%s\r\nTransfer-Encoding: chunked\r\n\r\n%x\r\n%s\r\n0\r\n\r\n", target, header, len(large), large)
			if got := exchange(conn, chunked); got != http.StatusRequestEntityTooLarge {
				t.Errorf("%s in chunks, with %s: status %d", target, header, got)
			}
		}
	}
}

func TestOneSandboxsRateDoesNotLimitAnother(t *testing.T) {
	f := newFixture(t, func(p *policy.Policy) { p.Socket.RequestsPerSecond = 1 })
	f.create("noisy", client.Options{})
	f.create("quiet", client.Options{})
	noisy, quiet := f.ownSocket("noisy"), f.ownSocket("quiet")
	for sent := 0; logSelf.send(noisy).status != http.StatusTooManyRequests; sent++ {
		if sent == 200 {
			t.Fatal("no request was refused")
		}
	}
	if got := logSelf.send(quiet); got.status != http.StatusOK {
		t.Errorf("the other sandbox got %v", got)
	}
}

func TestConnectionsAreLimited(t *testing.T) {
	f := newFixture(t, func(p *policy.Policy) { p.Socket.MaxConnections = 2 })
	f.create("mine", client.Options{})
	socket := f.ownSocket("mine")
	for _, want := range []int{http.StatusOK, http.StatusOK, http.StatusTooManyRequests} {
		conn := must(unixsock.Dial(t.Context(), socket))
		defer conn.Close()
		if got := exchange(conn, "GET "+logSelf.target+" HTTP/1.1\r\nHost: loam\r\n\r\n"); got != want {
			t.Errorf("got status %d, want %d", got, want)
		}
	}
}

func TestAtTheCapAutomaticSnapshotsGoAndNamedOnesAreRefused(t *testing.T) {
	f, ctx := newFixture(t, func(p *policy.Policy) { p.Socket.MaxSnapshots = 3 }), t.Context()
	f.create("mine", client.Options{})
	inside := client.New(f.ownSocket("mine"), "")
	ids := []string{must(inside.Snapshot(ctx, client.SnapshotRequest{Ref: client.Self, Name: "kept"})).ID}
	for range 4 {
		ids = append(ids, must(inside.Snapshot(ctx, client.SnapshotRequest{Ref: client.Self})).ID)
	}
	var left []string
	for _, snap := range must(inside.Log(ctx, client.LogRequest{Ref: client.Self})) {
		left = append(left, snap.ID)
	}
	if want := []string{ids[4], ids[3], ids[0]}; !slices.Equal(left, want) {
		t.Errorf("the log has %v, want %v", left, want)
	}
	wantCode(t, client.Refused, second(inside.Snapshot(ctx, client.SnapshotRequest{Ref: client.Self, Name: "more"})))
	for range 4 {
		must(inside.Restore(ctx, client.RestoreRequest{Ref: "self@kept"}))
	}
	if log := must(inside.Log(ctx, client.LogRequest{Ref: client.Self})); len(log) != 3 {
		t.Errorf("restores raised the count to %d", len(log))
	}
}

func TestPromotionsFromInsideAreCapped(t *testing.T) {
	f, ctx := newFixture(t, func(p *policy.Policy) { p.Socket.MaxArtifacts = 2 }), t.Context()
	inside := client.New(f.ownSocket("mine"), "")
	named := func(name string) client.PromoteRequest {
		return client.PromoteRequest{Sandbox: "mine", Path: "a", Name: name}
	}
	for range 2 { // A new sandbox of the same name starts from nothing.
		f.create("mine", client.Options{}, file("/workspace/a", "A"))
		must(inside.Promote(ctx, named("one")))
		must(f.host.Promote(ctx, named("one")))
		must(inside.Promote(ctx, named("two")))
		wantCode(t, client.Refused, second(inside.Promote(ctx, named("one"))))
		wantCode(t, client.Refused, second(inside.Promote(ctx, named("three"))))
		must(f.host.Promote(ctx, named("one")))
		if removed := must(f.host.Remove(ctx, client.RemoveRequest{Ref: "mine", Artifacts: true})); removed.Artifacts != 4 {
			t.Errorf("got %+v", removed)
		}
	}
}

func TestForksFromInsideAreCapped(t *testing.T) {
	f := newFixture(t, func(p *policy.Policy) { allVerbs(p); p.Socket.MaxSnapshots = 3 })
	f.create("mine", client.Options{})
	inside, two := client.New(f.ownSocket("mine"), ""), client.ForkRequest{Ref: client.Self, Name: "mine.try", Count: 2}
	must(inside.Fork(t.Context(), two))
	wantCode(t, client.Refused, second(inside.Fork(t.Context(), two)))
}

func TestDrainAnswersAConnectionThatHasNotSpokenYet(t *testing.T) {
	f := newFixture(t, nil)
	conn := must(unixsock.Dial(t.Context(), f.socket))
	defer conn.Close()
	must(f.host.Status(t.Context())) // Connections are accepted in order, so conn has been.
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	go f.server.Drain(ctx)
	for second(f.host.Status(ctx)) == nil {
		time.Sleep(time.Millisecond)
	}
	if got := exchange(conn, "GET /v1/status HTTP/1.1\r\nHost: loam\r\n\r\n"); got != http.StatusOK {
		t.Errorf("got status %d", got)
	}
}
