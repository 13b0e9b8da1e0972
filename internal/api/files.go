package api

import (
	"cmp"
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
)

const defaultListing = 10_000

type lsParams struct {
	Ref    string `query:"ref" required:"true"`
	Path   string `query:"path" doc:"As the sandbox sees it. The default is the root, which lists the routes."`
	Cursor string `query:"cursor" doc:"The next of a truncated reply."`
	Limit  int    `query:"limit" minimum:"0" maximum:"10000" doc:"How many entries, besides routes. The default is the maximum."`
}

type catParams struct {
	Ref    string `query:"ref" required:"true"`
	Path   string `query:"path" required:"true" doc:"As the sandbox sees it."`
	Offset int64  `query:"offset" minimum:"0"`
	Length int64  `query:"length" minimum:"0" doc:"At most this many bytes. The default is all."`
}

type writeParams struct {
	Ref        string `query:"ref" required:"true"`
	Path       string `query:"path" required:"true" doc:"As the sandbox sees it."`
	CreateOnly bool   `query:"create_only" doc:"Fail with conflict if anything has the path."`
	content    io.Reader
}

func (p *writeParams) Resolve(ctx huma.Context) []error {
	p.content = ctx.BodyReader()
	return nil
}

type deleteParams struct {
	Ref       string `query:"ref" required:"true"`
	Path      string `query:"path" required:"true" doc:"As the sandbox sees it. A symbolic link is itself removed."`
	Recursive bool   `query:"recursive" doc:"Remove a directory with all that is in it."`
}

type globParams struct {
	Ref     string `query:"ref" required:"true"`
	Path    string `query:"path" doc:"The directory to search. The default is the root."`
	Pattern string `query:"pattern" required:"true" doc:"With *, ?, [a-z], {a,b} and **. It matches the path below that directory, unless it starts with a slash."`
	Limit   int    `query:"limit" minimum:"0" maximum:"10000" doc:"The default is 1000."`
}

type grepParams struct {
	Ref        string `query:"ref" required:"true"`
	Path       string `query:"path" doc:"The directory or the file to search. The default is the root."`
	Pattern    string `query:"pattern" required:"true" doc:"A regular expression in RE2's syntax, matched against each line."`
	Literal    bool   `query:"literal" doc:"The pattern is plain text."`
	IgnoreCase bool   `query:"ignore_case"`
	Glob       string `query:"glob" doc:"Search only the files that match this. Without a slash it matches their names."`
	Limit      int    `query:"limit" minimum:"0" maximum:"10000" doc:"The default is 1000."`
}

func (s *Server) fileRoutes() {
	s.readingRoutes()
	s.writingRoutes()
}

func (s *Server) readingRoutes() {
	handle(s, route{"ls", http.MethodGet, "/files", policy.VerbLs, "List a directory without a mount"},
		func(_ context.Context, c *caller, in *lsParams) (client.FilePage, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return client.FilePage{}, err
			}
			return s.Sandboxes.ListFiles(c.tenant, r, in.Path, in.Cursor, cmp.Or(in.Limit, defaultListing))
		})
	handleDownload(s, route{"cat", http.MethodGet, "/files/content", policy.VerbCat, "Read a file without a mount"},
		func(c *caller, in *catParams) (download, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return download{}, err
			}
			content, done, err := s.Sandboxes.ReadFile(c.tenant, r, in.Path)
			if err == nil && in.Length > 0 && in.Length < content.Size()-in.Offset {
				content = io.NewSectionReader(content, 0, in.Offset+in.Length)
			}
			return download{content: content, offset: in.Offset, mediaType: octetStream, done: done}, err
		})
	handle(s, route{"glob", http.MethodGet, "/files/glob", hostOnly, "Find files by path without a mount"},
		func(ctx context.Context, c *caller, in *globParams) (client.Globbed, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return client.Globbed{}, err
			}
			return s.Sandboxes.Glob(ctx, c.tenant, r, client.GlobRequest(*in))
		})
	handle(s, route{"grep", http.MethodGet, "/files/grep", hostOnly, "Find lines of text without a mount"},
		func(ctx context.Context, c *caller, in *grepParams) (client.Grepped, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return client.Grepped{}, err
			}
			return s.Sandboxes.Grep(ctx, c.tenant, r, client.GrepRequest(*in))
		})
}

// writingRoutes have no verb, since whoever has a sandbox's socket has its mount, with the kernel's permission checks.
func (s *Server) writingRoutes() {
	handle(s, route{"write-file", http.MethodPost, "/files/content", hostOnly, "Make the request's body a file's content"},
		func(_ context.Context, c *caller, in *writeParams) (client.FileChange, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return client.FileChange{}, err
			}
			return s.Sandboxes.WriteFile(c.tenant, r, client.WriteFileRequest{Path: in.Path, Content: in.content, CreateOnly: in.CreateOnly}, c.limits.Once)
		})
	s.describeUpload("/v1/files/content")
	handleBody(s, route{"edit-file", http.MethodPost, "/files/edit", hostOnly, "Replace a string in a file"},
		func(_ context.Context, c *caller, in client.EditFileRequest) (client.FileChange, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return client.FileChange{}, err
			}
			return s.Sandboxes.EditFile(c.tenant, r, in, c.limits.Once)
		})
	handle(s, route{"delete-file", http.MethodDelete, "/files", hostOnly, "Remove a file or a directory"},
		func(_ context.Context, c *caller, in *deleteParams) (client.FileChange, error) {
			r, err := c.ref(in.Ref)
			if err != nil {
				return client.FileChange{}, err
			}
			return s.Sandboxes.DeleteFile(c.tenant, r, client.DeleteFileRequest(*in), c.limits.Once)
		})
}
