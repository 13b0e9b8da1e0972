package api

import (
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
)

type streamsParams struct {
	Sandbox string `query:"sandbox" required:"true"`
	Stream  string `query:"stream" doc:"The default is every stream."`
}

type appendParams struct {
	Sandbox string `query:"sandbox" required:"true"`
	Stream  string `query:"stream" doc:"The default is main."`
	lines   io.Reader
}

func (in *appendParams) Resolve(ctx huma.Context) []error {
	in.lines = ctx.BodyReader()
	return nil
}

type entriesParams struct {
	Sandbox string `query:"sandbox" required:"true" doc:"SANDBOX or SANDBOX@SNAPSHOT."`
	Stream  string `query:"stream" doc:"The default is main."`
	After   int64  `query:"after" minimum:"0" doc:"Leave out this many entries from the start."`
	Last    int64  `query:"last" minimum:"0" doc:"At most this many entries, from the end. Zero is no limit."`
	Offset  int64  `query:"offset" minimum:"0" doc:"In bytes of the reply."`
}

func (s *Server) transcriptRoutes() {
	handle(s, route{"append-transcript", http.MethodPost, "/transcript", policy.VerbTranscript, "Append the request's body, JSON Lines, to a stream of the transcript"},
		func(_ context.Context, c *caller, in *appendParams) (client.Appended, error) {
			r, err := c.sandbox(in.Sandbox)
			if err != nil {
				return client.Appended{}, err
			}
			return s.Sandboxes.AppendTranscript(c.tenant, r, in.Stream, in.lines, c.limits.Once)
		})
	s.describeUpload("/v1/transcript")
	handleDownload(s, route{"read-transcript", http.MethodGet, "/transcript", policy.VerbTranscript, "Read a stream of the transcript as JSON Lines"},
		func(c *caller, in *entriesParams) (download, error) {
			r, err := c.sandbox(in.Sandbox)
			if err != nil {
				return download{}, err
			}
			lines, done, err := s.Sandboxes.ReadTranscript(c.tenant, r, client.TranscriptQuery{Stream: in.Stream, After: in.After, Last: in.Last})
			return download{content: lines, offset: in.Offset, mediaType: octetStream, done: done}, err
		})
	handle(s, route{"list-streams", http.MethodGet, "/transcript/streams", policy.VerbTranscript, "List the transcript's streams"},
		func(_ context.Context, c *caller, in *streamsParams) ([]client.Stream, error) {
			r, err := c.sandbox(in.Sandbox)
			if err != nil {
				return nil, err
			}
			return s.Sandboxes.ListStreams(c.tenant, r, in.Stream)
		})
	handle(s, route{"remove-transcript", http.MethodDelete, "/transcript", hostOnly, "Remove a stream of the live transcript, or all"},
		func(_ context.Context, c *caller, in *streamsParams) (client.RemovedStreams, error) {
			r, err := c.sandbox(in.Sandbox)
			if err != nil {
				return client.RemovedStreams{}, err
			}
			return s.Sandboxes.RemoveTranscript(c.tenant, r, in.Stream, c.limits.Once)
		})
}
