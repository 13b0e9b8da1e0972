package client

import (
	"errors"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
)

// newerDaemon answers every request alike.
func newerDaemon(t *testing.T, status int, reply string) *Client {
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(VersionHeader) == "" {
			t.Error("the client did not give its version")
		}
		w.Header().Set(VersionHeader, "v9.0.0")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, reply)
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return New(socket, "")
}

func TestANewerDaemon(t *testing.T) {
	status, err := newerDaemon(t, http.StatusOK, `{"worker_pid":7,"novelty":{}}`).Status(t.Context())
	if err != nil || status.WorkerPID != 7 {
		t.Errorf("a new field: got %+v, %v", status, err)
	}
	_, err = newerDaemon(t, http.StatusTeapot, `{"error":{"code":"novelty","message":"why"}}`).Status(t.Context())
	if !errors.Is(err, Code("novelty")) || err.Error() != "why" {
		t.Errorf("a new code: got %v", err)
	}
	_, err = newerDaemon(t, http.StatusOK, `{"worker_pid":"seven"}`).Status(t.Context())
	if !errors.Is(err, Failed) || !strings.Contains(err.Error(), "v9.0.0") || !strings.Contains(err.Error(), version()) {
		t.Errorf("another type: got %v", err)
	}
}
