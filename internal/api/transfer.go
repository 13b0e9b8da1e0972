package api

import (
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/archive"
)

const tarType = "application/x-tar"

type importParams struct {
	Ref     string `query:"ref" required:"true"`
	Path    string `query:"path" doc:"A directory, as the sandbox sees it."`
	archive io.Reader
}

// Resolve takes the body as a stream, which huma would read whole.
func (p *importParams) Resolve(ctx huma.Context) []error {
	p.archive = ctx.BodyReader()
	return nil
}

type exportParams struct {
	Ref     string `query:"ref" required:"true"`
	Path    string `query:"path" doc:"As the sandbox sees it. The default is the root, with every stored route."`
	Sockets bool   `query:"sockets" doc:"Include sockets, in a form that only import understands."`
	Offset  int64  `query:"offset" minimum:"0"`
}

func (s *Server) transferRoutes() {
	tar := map[string]*huma.MediaType{tarType: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}}
	handle(s, route{"import", http.MethodPost, "/import", hostOnly, "Unpack a tar stream into a live state"},
		func(ctx context.Context, c *caller, in *importParams) (client.Imported, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return client.Imported{}, err
			}
			return s.Sandboxes.Import(ctx, c.tenant, r, in.Path, in.archive, c.limits)
		})
	imports := s.api.OpenAPI().Paths["/v1/import"].Post
	imports.RequestBody = &huma.RequestBody{Description: "Plain, or compressed with gzip or zstd.", Content: tar}

	export := route{"export", http.MethodGet, "/export", hostOnly, "Read a tree as a tar stream"}
	op := s.operation(export)
	op.Responses = map[string]*huma.Response{
		"200":     {Description: "The archive from the offset on. A reply that breaks off failed; asking again from where it stopped gives the error.", Content: tar},
		"default": imports.Responses["default"],
	}
	huma.Register(s.api, op, func(_ context.Context, in *exportParams) (*huma.StreamResponse, error) {
		return &huma.StreamResponse{Body: func(ctx huma.Context) {
			_, w := humago.Unwrap(ctx)
			out := &tarReply{w: w, skip: in.Offset}
			if err := s.export(callerOf(ctx.Context()), in, out); err != nil && out.started {
				panic(http.ErrAbortHandler)
			} else if err != nil {
				writeError(w, s.failed(export, err))
			}
		}}, nil
	})

	handleBody(s, route{"steps", http.MethodPost, "/steps", hostOnly, "List the snapshots that a bisection tries"},
		func(_ context.Context, c *caller, in client.StepsRequest) ([]client.Step, error) {
			good, err := c.ref(in.Good)
			if err != nil {
				return nil, err
			}
			bad, err := c.ref(in.Bad)
			if err != nil {
				return nil, err
			}
			return s.Sandboxes.Steps(c.tenant, good, bad)
		})
}

func (s *Server) export(c *caller, in *exportParams, out io.Writer) error {
	c.trail.asks(in)
	r, err := c.ref(in.Ref)
	if err != nil {
		return err
	}
	tree, done, err := s.Sandboxes.Export(c.tenant, r, in.Path)
	if err != nil {
		return err
	}
	defer done()
	return archive.Write(out, tree, in.Sockets)
}

// tarReply sends its header with the first byte past the offset, so that a failure before that can still be told.
type tarReply struct {
	w       http.ResponseWriter
	skip    int64
	started bool
}

func (t *tarReply) Write(p []byte) (int, error) {
	skipped := min(t.skip, int64(len(p)))
	if t.skip -= skipped; skipped == int64(len(p)) {
		return len(p), nil
	}
	if !t.started {
		t.started = true
		t.w.Header().Set("Content-Type", tarType)
	}
	if _, err := t.w.Write(p[skipped:]); err != nil {
		return 0, err
	}
	return len(p), http.NewResponseController(t.w).Flush()
}
