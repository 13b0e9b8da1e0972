package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
)

// maxHostRequest leaves room for a manifest's inline files and for secrets.
const maxHostRequest = 64 << 20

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

func (b *body[T]) content() any { return &b.Body }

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

// failed turns a handler's error into its reply, and logs what is not the caller's fault.
func (s *Server) failed(r route, err error) *errorReply {
	reply := replyTo(s.Library.Doubt(err))
	if reply.status == http.StatusInternalServerError {
		// Without the message, which may hold the names of users and sandboxes.
		s.Log.Warn("request failed", "operation", r.id, "code", reply.Reply.Code)
	}
	return reply
}
