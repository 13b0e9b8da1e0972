package api

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/unixsock"
)

func (r rawRequest) sendAs(socket, version string) rawReply {
	conn := must(unixsock.Dial(context.Background(), socket))
	defer conn.Close()
	must(fmt.Fprintf(conn, "%s %s HTTP/1.0\r\n%s: %s\r\nContent-Length: %d\r\n\r\n%s", r.method, r.target, client.VersionHeader, version, len(r.body), r.body))
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	return rawReply{resp.StatusCode, string(must(io.ReadAll(resp.Body)))}
}

func TestWhatANewerClientAsksIsRefusedWithBothVersions(t *testing.T) {
	f := newFixture(t, nil)
	f.server.Version = "v1.0.0"
	for _, request := range []rawRequest{
		{method: http.MethodGet, target: "/v1/novelty"},
		{method: http.MethodGet, target: "/v2/status"},
		{method: http.MethodGet, target: "/v1/refs?novelty=1"},
		{method: http.MethodPost, target: "/v1/sandboxes", body: `{"sandbox":"a","novelty":1}`},
		{method: http.MethodPost, target: "/v1/sandboxes", body: `{"sandbox":"a","memories":"novelty"}`},
	} {
		for version, explained := range map[string]bool{"v1.7.0": true, "v1.0.0": false, "": false} {
			got := request.sendAs(f.socket, version)
			if !strings.Contains(got.body, `"code":"usage"`) || strings.Contains(got.body, `version \"v1.0.0\" and the client \"v1.7.0\"`) != explained {
				t.Errorf("%v from %q: got %v", request, version, got)
			}
		}
	}
	if got := (rawRequest{method: http.MethodGet, target: "/v1/refs"}).sendAs(f.socket, "v1.7.0"); got != (rawReply{http.StatusOK, "[]\n"}) {
		t.Errorf("what both versions have: got %v", got)
	}
}
