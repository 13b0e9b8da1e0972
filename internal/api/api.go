// Package api is the control API: its handlers, and who may call them. The host
// socket may ask anything of the tenant that it names. A sandbox's own socket
// may use the policy's verbs, on that sandbox alone.
package api

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"reflect"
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

// maxHostRequest leaves room for a manifest's inline files and for secrets.
const maxHostRequest = 64 << 20

// Process is the daemon as a running program.
type Process interface {
	// Status reports everything but the mounts.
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

// hostOnly is the verb of a route that no sandbox may use.
const hostOnly policy.Verb = ""

// A route is one operation of the API.
type route struct {
	id, method, path string
	verb             policy.Verb
	summary          string
}

func (s *Server) operation(r route) huma.Operation {
	s.routes[r.method+" /v1"+r.path] = r
	op := huma.Operation{
		OperationID: r.id, Method: r.method, Path: "/v1" + r.path, Summary: r.summary,
		DefaultStatus: http.StatusOK, MaxBodyBytes: maxHostRequest,
		Parameters: []*huma.Param{{Name: client.TenantHeader, In: "header", Schema: &huma.Schema{Type: huma.TypeString, Default: client.DefaultTenant}}, new(actorParameter), new(versionParameter)},
		// Before the request is parsed, so that a refusal is the same whatever it says.
		Middlewares: huma.Middlewares{func(ctx huma.Context, next func(huma.Context)) {
			if err := callerOf(ctx.Context()).may(r.verb, s.Socket); err != nil {
				_, w := humago.Unwrap(ctx)
				writeError(w, replyTo(err))
				return
			}
			next(ctx)
		}, watchReply},
	}
	if r.method != http.MethodGet {
		op.Parameters, op.Middlewares = append(op.Parameters, new(keyParameter)), append(op.Middlewares, s.keys.middleware)
	}
	if r.verb != hostOnly {
		op.Extensions = map[string]any{"x-sandbox-verb": r.verb}
	}
	return op
}

// body is a request or a reply that is one JSON value.
type body[T any] struct{ Body T }

// handle registers a route whose input is parameters.
func handle[In, Out any](s *Server, r route, handler func(context.Context, *caller, *In) (Out, error)) {
	huma.Register(s.api, s.operation(r), func(ctx context.Context, in *In) (*body[Out], error) {
		c := callerOf(ctx)
		c.trail.asks(in)
		out, err := handler(ctx, c, in)
		if c.trail.did(out); err != nil {
			return nil, s.failed(r, err)
		}
		return &body[Out]{out}, nil
	})
}

// handleBody registers a route whose input is a JSON body.
func handleBody[In, Out any](s *Server, r route, handler func(context.Context, *caller, In) (Out, error)) {
	handle(s, r, func(ctx context.Context, c *caller, in *body[In]) (Out, error) { return handler(ctx, c, in.Body) })
}

// describeUpload says that a POST takes bytes, which huma cannot tell when the handler streams them.
func (s *Server) describeUpload(path string) {
	s.api.OpenAPI().Paths[path].Post.RequestBody = &huma.RequestBody{
		Content: map[string]*huma.MediaType{octetStream: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}},
	}
}

// handleDownload registers a route whose reply is a file's bytes.
func handleDownload[In any](s *Server, r route, handler func(*caller, *In) (download, error)) {
	op := s.operation(r)
	op.Responses = map[string]*huma.Response{
		"200": {
			Description: "The bytes from the offset on. A reply shorter than its Content-Length failed; asking again from where it stopped gives the error.",
			Content:     map[string]*huma.MediaType{octetStream: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}},
		},
		"default": {
			Description: "Error",
			Content:     map[string]*huma.MediaType{"application/json": {Schema: s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[errorReply](), true, "")}},
		},
	}
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*huma.StreamResponse, error) {
		c := callerOf(ctx)
		c.trail.asks(in)
		d, err := handler(c, in)
		if err != nil {
			return nil, s.failed(r, err)
		}
		return &huma.StreamResponse{Body: func(ctx huma.Context) {
			_, w := humago.Unwrap(ctx)
			d.send(w, func(err error) *errorReply { return s.failed(r, err) })
		}}, nil
	})
}

// failed turns a handler's error into its reply, and logs what is not the caller's fault.
func (s *Server) failed(r route, err error) *errorReply {
	reply := replyTo(s.Library.Doubt(err))
	if reply.status == http.StatusInternalServerError {
		// Without the message, which may hold the names of users and sandboxes.
		s.Log.Warn("request failed", "operation", r.id, "code", reply.Reply.Code)
	}
	return reply
}
