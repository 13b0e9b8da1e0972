package api

import (
	"context"
	"net/http"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/policy"
)

type artifactListParams struct {
	Sandbox string `query:"sandbox"`
	User    string `query:"user" doc:"In place of a sandbox: all of this user's sandboxes."`
}

type artifactGetParams struct {
	ID      string `query:"id" doc:"In place of the sandbox, the name and the version."`
	Sandbox string `query:"sandbox"`
	Name    string `query:"name"`
	Version int    `query:"version" minimum:"1" doc:"The default is the newest."`
	Offset  int64  `query:"offset" minimum:"0"`
}

func (s *Server) artifactRoutes() {
	handleBody(s, route{"promote", http.MethodPost, "/artifacts", policy.VerbPromote, "Publish a file as the next version of an artifact"},
		func(ctx context.Context, c *caller, req client.PromoteRequest) (client.Artifact, error) {
			r, err := c.sandbox(req.Sandbox)
			if err != nil {
				return client.Artifact{}, err
			}
			return s.Artifacts.Promote(ctx, c.tenant, r, req, c.limits)
		})
	handle(s, route{"list-artifacts", http.MethodGet, "/artifacts", policy.VerbArtifact, "List the newest version of each artifact"},
		func(_ context.Context, c *caller, in *artifactListParams) ([]client.Artifact, error) {
			if c.self != nil && in.User != "" {
				return nil, errOutOfScope
			}
			owner, err := c.artifactOwner(in.Sandbox)
			if err != nil {
				return nil, err
			}
			return s.Artifacts.List(c.tenant, owner, in.User)
		})
	handleDownload(s, route{"get-artifact", http.MethodGet, "/artifacts/content", policy.VerbArtifact, "Read an artifact"},
		func(c *caller, in *artifactGetParams) (download, error) {
			owner, err := c.artifactOwner(in.Sandbox)
			if err != nil {
				return download{}, err
			}
			artifact, content, err := s.Artifacts.Open(c.tenant, client.ArtifactRef{ID: in.ID, Sandbox: owner, Name: in.Name, Version: in.Version})
			return download{content: content, offset: in.Offset, mediaType: artifact.Type}, err
		})
}
