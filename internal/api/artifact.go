package api

import (
	"cmp"
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
)

type artifactListParams struct {
	Sandbox string `query:"sandbox"`
	User    string `query:"user" doc:"In place of a sandbox: this user's, and those of all this user's sandboxes."`
}

// ArtifactParams is exported only because huma skips an embedded type that is not.
type ArtifactParams struct {
	ID       string `query:"id" doc:"In place of the sandbox, the name and the version."`
	Sandbox  string `query:"sandbox"`
	Name     string `query:"name" doc:"user:NAME and tenant:NAME are in those scopes."`
	Version  int    `query:"version" minimum:"1" doc:"The default is the newest."`
	Approved bool   `query:"approved" doc:"Only an approved version."`
}

type artifactGetParams struct {
	ArtifactParams
	Offset  int64  `query:"offset" minimum:"0"`
	Range   string `header:"Range" doc:"Byte ranges, in place of an offset. They are answered with status 206 or 416."`
	IfRange string `header:"If-Range" doc:"The ETag of an earlier reply. If the artifact has another by now, all of it is sent."`
	ctx     context.Context
}

func (in *artifactGetParams) Resolve(ctx huma.Context) []error {
	in.ctx = ctx.Context()
	return nil
}

type artifactSaveParams struct {
	Sandbox string       `query:"sandbox" required:"true"`
	Name    string       `query:"name" required:"true"`
	Scope   client.Scope `query:"scope" enum:"sandbox,user,tenant"`
	Type    string       `query:"type" doc:"A MIME type. The request's Content-Type is not read."`
	Model   string       `query:"model"`
	Tools   []string     `query:"tool,explode" doc:"NAME=VERSION"`
	Meta    []string     `query:"meta,explode" doc:"KEY=VALUE"`
	Inputs  []string     `query:"input,explode"`
	content io.Reader
}

func (in *artifactSaveParams) Resolve(ctx huma.Context) []error {
	in.content = ctx.BodyReader()
	return nil
}

func (in *artifactSaveParams) request() (req client.SaveRequest, err error) {
	req = client.SaveRequest{Name: in.Name, Scope: in.Scope, Type: in.Type, Content: in.content, Claims: client.Claims{Model: in.Model, Inputs: in.Inputs}}
	if req.Tools, err = ref.ParsePairs("tool", in.Tools); err == nil {
		req.Meta, err = ref.ParsePairs("metadata", in.Meta)
	}
	return req, err
}

func (s *Server) artifactRoutes() {
	handleBody(s, route{"promote", http.MethodPost, "/artifacts", policy.VerbPromote, "Publish a file or a directory as the next version of an artifact"},
		func(ctx context.Context, c *caller, req client.PromoteRequest) (client.Artifact, error) {
			r, err := c.sandbox(req.Sandbox)
			if err != nil {
				return client.Artifact{}, err
			}
			return s.Artifacts.Promote(ctx, c.ofArtifacts(), r, req)
		})
	handle(s, route{"save-artifact", http.MethodPost, "/artifacts/content", policy.VerbPromote, "Publish the request's body as the next version of an artifact"},
		func(ctx context.Context, c *caller, in *artifactSaveParams) (client.Artifact, error) {
			r, err := c.sandbox(in.Sandbox)
			if err != nil {
				return client.Artifact{}, err
			}
			req, err := in.request()
			if err != nil {
				return client.Artifact{}, err
			}
			return s.Artifacts.Save(ctx, c.ofArtifacts(), r, req)
		})
	s.describeUpload("/v1/artifacts/content")
	handleBody(s, route{"turn", http.MethodPost, "/turns", policy.VerbTurn, "End a turn: take a snapshot, and promote each output that differs from its newest version"},
		func(ctx context.Context, c *caller, req client.TurnRequest) (client.Turn, error) {
			r, err := c.sandbox(req.Sandbox)
			if err := cmp.Or(err, s.Sandboxes.CheckWait(req.Wait)); err != nil {
				return client.Turn{}, err
			}
			turn, err := s.Artifacts.Turn(ctx, c.ofArtifacts(), r, req)
			if err != nil {
				return turn, err
			}
			return turn, s.Sandboxes.Await(c.tenant, r, turn.Snapshot, req.Wait)
		})
	handle(s, route{"list-artifacts", http.MethodGet, "/artifacts", policy.VerbArtifact, "List the newest version of each artifact"},
		func(ctx context.Context, c *caller, in *artifactListParams) ([]client.Artifact, error) {
			if c.self != nil && in.User != "" {
				return nil, errOutOfScope
			}
			owner, err := c.artifactOwner(in.Sandbox)
			if err != nil {
				return nil, err
			}
			return s.Artifacts.List(ctx, c.ofArtifacts(), client.ArtifactFilter{Sandbox: owner, User: in.User})
		})
	handle(s, route{"artifact-versions", http.MethodGet, "/artifacts/versions", policy.VerbArtifact, "List an artifact's versions, oldest first"}, onArtifact(s.Artifacts.Versions))
	handle(s, route{"show-artifact", http.MethodGet, "/artifacts/detail", policy.VerbArtifact, "Describe a version with its provenance"}, onArtifact(s.Artifacts.Show))
	handle(s, route{"verify-artifact", http.MethodGet, "/artifacts/verification", policy.VerbArtifact, "Check a version's signature, and hash its bytes again"}, onArtifact(s.Artifacts.Verify))
	handle(s, route{"remove-artifact", http.MethodDelete, "/artifacts", hostOnly, "Remove the version given by number or id, or else all"}, onArtifact(s.Artifacts.Remove))
	handleBody(s, route{"approve-artifact", http.MethodPost, "/artifacts/approval", hostOnly, "Approve a version"},
		func(ctx context.Context, c *caller, want client.ArtifactRef) (client.Artifact, error) {
			return onArtifact(s.Artifacts.Approve)(ctx, c, (*ArtifactParams)(&want))
		})
	handleDownload(s, route{"get-artifact", http.MethodGet, "/artifacts/content", policy.VerbArtifact, "Read an artifact"}, downloadOf(s.Artifacts.Open))
	handleDownload(s, route{"get-bundle", http.MethodGet, "/artifacts/bundle", policy.VerbArtifact, "Read a tar file with an artifact and its proof"}, downloadOf(s.Artifacts.Bundle))
	handle(s, route{"public-key", http.MethodGet, "/key", hostOnly, "Export the key that checks the tenant's proofs"},
		func(_ context.Context, c *caller, _ *struct{}) (client.PublicKey, error) {
			return s.Artifacts.PublicKey(c.tenant)
		})
}

// artifactAction is what can be done with one artifact.
type artifactAction[Out any] = func(context.Context, artifact.Caller, client.ArtifactRef) (Out, error)

// onArtifact keeps an action within the caller's scope.
func onArtifact[Out any](action artifactAction[Out]) func(context.Context, *caller, *ArtifactParams) (Out, error) {
	return func(ctx context.Context, c *caller, in *ArtifactParams) (out Out, err error) {
		want := client.ArtifactRef(*in)
		if want.Sandbox, err = c.artifactOwner(in.Sandbox); err != nil {
			return out, err
		}
		return action(ctx, c.ofArtifacts(), want)
	}
}

func downloadOf(open artifactAction[artifact.File]) func(*caller, *artifactGetParams) (download, error) {
	return func(c *caller, in *artifactGetParams) (download, error) {
		file, err := onArtifact(open)(in.ctx, c, &in.ArtifactParams)
		c.trail.did(file.Of)
		return download{content: file.Content, offset: in.Offset, mediaType: file.Type, name: file.Name, tag: file.Tag, ranges: in.Range, ifRange: in.IfRange}, err
	}
}
