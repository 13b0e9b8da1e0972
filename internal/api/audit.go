package api

import (
	"context"
	"encoding/json"
	"net/http"
	"reflect"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/loamfs/loam/client"
)

const linesType = "application/x-ndjson"

// AuditParams is exported only because huma skips an embedded type that is not.
type AuditParams struct {
	User    string    `query:"user"`
	Owner   string    `query:"owner" doc:"The opaque id of a user or the tenant, which still finds the records of one that is erased."`
	Sandbox string    `query:"sandbox" doc:"Or drive/NAME, or memories/USER."`
	Actions []string  `query:"action,explode" doc:"Any of these."`
	Outcome string    `query:"outcome" doc:"Such as refused."`
	Since   time.Time `query:"since"`
}

type eventParams struct {
	AuditParams
	After int64 `query:"after" minimum:"-1" default:"-1" doc:"The number of the last event that the caller has. The default is to start from now."`
}

func (s *Server) auditRoutes() {
	handleLines(s, route{"audit", http.MethodGet, "/audit", hostOnly, "List the tenant's audit records from every host, oldest first"},
		func(ctx context.Context, c *caller, in *AuditParams, out *lineReply) error {
			return s.Library.Audit().List(ctx, c.tenant, client.AuditFilter(*in), out.record)
		})
	handleLines(s, route{"events", http.MethodGet, "/events", hostOnly, "Follow the tenant's audit records on this host, such as snapshots, promotions and refusals"}, s.follow)
	s.api.OpenAPI().Paths["/v1/events"].Get.Responses["200"].Headers = map[string]*huma.Param{
		client.EventsAfterHeader: {Description: "The number after which the events start.", Schema: &huma.Schema{Type: huma.TypeInteger}},
	}
	handle(s, route{"verify-audit", http.MethodGet, "/audit/verification", hostOnly, "Check the audit chain of every host, for all tenants"},
		func(ctx context.Context, _ *caller, _ *struct{}) (client.AuditVerified, error) {
			return s.Library.Audit().Verify(ctx)
		})
}

// follow ends without an error when the worker does, and the client asks the next one for the rest.
func (s *Server) follow(ctx context.Context, c *caller, in *eventParams, out *lineReply) error {
	log := s.Library.Audit()
	after := log.Last()
	if in.After >= 0 {
		after = uint64(in.After)
	}
	if err := log.CheckPlace(after); err != nil {
		return err
	}
	out.w.Header().Set(client.EventsAfterHeader, strconv.FormatUint(after, 10))
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	reply := http.NewResponseController(out.w)
	defer context.AfterFunc(s.draining, func() {
		cancel()
		_ = reply.SetWriteDeadline(time.Now()) // A client that does not read must not put off a restart.
	})()
	err := log.Follow(ctx, c.tenant, client.AuditFilter(in.AuditParams), after, out.record, func(reached uint64) error {
		if err := out.send(client.AuditLine{Reached: &reached}); err != nil {
			return err
		}
		return reply.Flush()
	})
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// lineReply is a reply of JSON Lines.
type lineReply struct {
	w       http.ResponseWriter
	started bool
}

func (l *lineReply) send(line client.AuditLine) error {
	l.started = true
	return json.NewEncoder(l.w).Encode(line)
}

func (l *lineReply) record(r *client.AuditRecord) error { return l.send(client.AuditLine{Record: r}) }

// handleLines registers a route whose reply is a stream of records.
func handleLines[In any](s *Server, r route, handler func(context.Context, *caller, *In, *lineReply) error) {
	op, schemas := s.operation(r), s.api.OpenAPI().Components.Schemas
	op.Responses = map[string]*huma.Response{
		"200":     {Description: "One JSON value on each line.", Content: map[string]*huma.MediaType{linesType: {Schema: schemas.Schema(reflect.TypeFor[client.AuditLine](), true, "")}}},
		"default": {Description: "Error", Content: map[string]*huma.MediaType{"application/json": {Schema: schemas.Schema(reflect.TypeFor[errorReply](), true, "")}}},
	}
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*huma.StreamResponse, error) {
		ctx.Value(releaseKey{}).(func())() // It reads no blob, and may last for ever.
		return &huma.StreamResponse{Body: func(reply huma.Context) {
			_, w := humago.Unwrap(reply)
			w.Header().Set("Content-Type", linesType)
			out := &lineReply{w: w}
			if err := handler(ctx, callerOf(ctx), in, out); err != nil && out.started {
				_ = out.send(client.AuditLine{Error: &replyTo(err).Reply}) // The caller may have gone.
			} else if err != nil {
				writeError(w, s.failed(r, err))
			}
		}}, nil
	})
}
