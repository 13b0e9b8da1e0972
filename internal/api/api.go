// Package api is the control API: its handlers, and who may call them. The host
// socket may ask anything of the tenant that it names. A sandbox's own socket
// may use the policy's verbs, on that sandbox alone.
package api

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/retention"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// Process is the daemon as a running program.
type Process interface {
	// Status leaves the mounts, the space and the remote to the server.
	Status() client.Status
	// Answered follows every request.
	Answered()
	Stop() error
	Restart() error
}

// Config is what a Server works with.
type Config struct {
	Log       *slog.Logger
	Version   string
	Socket    policy.Socket
	Process   Process
	Library   *snapshot.Library
	Sandboxes *sandbox.Manager
	Artifacts *artifact.Store
	Retention *retention.Keeper
	// Observe, if set, follows every request of the API. It is told no names.
	Observe func(operation, outcome string, took time.Duration)
}

// Server serves the API on any number of sockets.
type Server struct {
	Config
	mux  *http.ServeMux
	api  huma.API
	keys *keyTable

	routes     map[string]route // by their patterns in mux
	draining   context.Context  // Ends when Drain begins.
	beginDrain func()

	mu        sync.Mutex // Guards listeners, and orders them with beginDrain.
	listeners map[*listener]struct{}
}

// New returns a server with no sockets yet.
func New(config Config) *Server {
	s := &Server{Config: config, mux: http.NewServeMux(), keys: newKeyTable(), listeners: map[*listener]struct{}{}}
	s.routes = map[string]route{}
	s.draining, s.beginDrain = context.WithCancel(context.Background())
	settings := huma.DefaultConfig("Loam control API", "1")
	settings.Info.Description = "HTTP with JSON over unix sockets. An operation with x-sandbox-verb is also served on a sandbox's own socket, if the policy lists that verb."
	settings.OpenAPIPath, settings.DocsPath, settings.SchemasPath, settings.CreateHooks = "", "", "", nil
	settings.RejectUnknownQueryParameters = true
	s.api = humago.New(s.mux, settings)
	s.daemonRoutes()
	s.sandboxRoutes()
	s.historyRoutes()
	s.fileRoutes()
	s.transferRoutes()
	s.artifactRoutes()
	s.transcriptRoutes()
	s.operationRoutes()
	s.scanRoutes()
	s.upkeepRoutes()
	s.spaceRoutes()
	s.remoteRoutes()
	s.auditRoutes()
	s.healthRoutes()
	s.mux.HandleFunc("/", s.unknownRoute)
	return s
}

// OpenAPI returns the description of the API.
func (s *Server) OpenAPI() ([]byte, error) {
	data, err := json.MarshalIndent(s.api.OpenAPI(), "", "  ")
	return append(data, '\n'), err
}
