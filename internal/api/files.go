package api

import (
	"context"
	"net/http"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/policy"
)

type lsParams struct {
	Ref  string `query:"ref" required:"true"`
	Path string `query:"path" doc:"As the sandbox sees it. The default is the root, which lists the routes."`
}

type catParams struct {
	Ref    string `query:"ref" required:"true"`
	Path   string `query:"path" required:"true" doc:"As the sandbox sees it."`
	Offset int64  `query:"offset" minimum:"0"`
}

func (s *Server) fileRoutes() {
	handle(s, route{"ls", http.MethodGet, "/files", policy.VerbLs, "List a directory without a mount"},
		func(_ context.Context, c *caller, in *lsParams) ([]client.File, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return nil, err
			}
			return s.Sandboxes.ListFiles(c.tenant, r, in.Path)
		})
	handleDownload(s, route{"cat", http.MethodGet, "/files/content", policy.VerbCat, "Read a file without a mount"},
		func(c *caller, in *catParams) (download, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return download{}, err
			}
			content, done, err := s.Sandboxes.ReadFile(c.tenant, r, in.Path)
			return download{content: content, offset: in.Offset, mediaType: octetStream, done: done}, err
		})
}
