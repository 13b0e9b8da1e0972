package api

import (
	"bytes"
	"encoding/json"
	"flag"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

const openAPIFile = "../../docs/openapi.json"

var update = flag.Bool("update", false, "rewrite docs/openapi.json from the server")

func TestOpenAPIFileDescribesTheServer(t *testing.T) {
	served := must(New(Config{}).OpenAPI())
	if *update {
		if err := os.WriteFile(openAPIFile, served, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if !bytes.Equal(served, must(os.ReadFile(openAPIFile))) {
		t.Error("docs/openapi.json differs from the server; run: go test ./internal/api -run OpenAPI -update")
	}
}

func TestMalformedRequestsGetTheUsualErrorReply(t *testing.T) {
	f := newFixture(t, nil)
	for _, c := range []struct {
		request rawRequest
		code    client.Code
	}{
		{rawRequest{http.MethodGet, "/v1/nothing", "", ""}, client.Usage},
		{rawRequest{http.MethodPut, "/v1/status", "", ""}, client.Usage},
		{rawRequest{http.MethodGet, "/v1/status", "", "../x"}, client.Usage},
		{rawRequest{http.MethodGet, "/v1/refs?usr=alice", "", ""}, client.Usage},
		{rawRequest{http.MethodGet, "/v1/snapshots", "", ""}, client.Usage},
		{rawRequest{http.MethodPost, "/v1/sandboxes", "", ""}, client.Usage},
		{rawRequest{http.MethodPost, "/v1/sandboxes", `{"sandbox":`, ""}, client.Usage},
		{rawRequest{http.MethodPost, "/v1/sandboxes", `{"sandbox":7}`, ""}, client.Usage},
		{rawRequest{http.MethodPost, "/v1/sandboxes", `{"sandbox":"a","usr":"alice"}`, ""}, client.Usage},
		{rawRequest{http.MethodPost, "/v1/sandboxes", `{"sandbox":"a","secrets":{"key":"canary!"}}`, ""}, client.Usage},
		{rawRequest{http.MethodPost, "/v1/sandboxes", `{"sandbox":"a","manifest":{"entry":[{"path":"/workspace/a","file":"relative"}]}}`, ""}, client.Usage},
		{rawRequest{http.MethodPost, "/v1/snapshots", strings.Repeat("[", 100_000), ""}, client.Usage},
	} {
		got := c.request.send(f.socket)
		var reply client.ErrorReply
		if err := json.Unmarshal([]byte(got.body), &reply); err != nil || reply.Error.Code != c.code || got.status/100 != 4 || strings.Contains(got.body, "canary") {
			t.Errorf("%.120v: got %.300v, want %s", c.request, got, c.code)
		}
	}
	if entries := must(f.host.List(t.Context(), client.ListRequest{})); len(entries) > 0 {
		t.Errorf("a refused request made %v", entries)
	}
}
