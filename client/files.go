package client

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

// File is an entry of a directory.
type File struct {
	Name    string    `json:"name"`
	RawName []byte    `json:"raw_name,omitempty" doc:"The name's bytes, when they are not UTF-8."`
	Type    string    `json:"type" enum:"file,dir,symlink,fifo,socket,char,block"`
	Mode    uint32    `json:"mode" doc:"Permission bits, with setuid, setgid and sticky."`
	Size    int64     `json:"size"`
	ModTime time.Time `json:"mtime"`
	Target  string    `json:"target,omitempty" doc:"Of a symbolic link."`
}

// FilePage is one reply's part of a listing.
type FilePage struct {
	Type      string `json:"type" enum:"file,dir,fifo,socket,char,block" doc:"Of the path itself. Unless it is dir, files has just that one."`
	Files     []File `json:"files" doc:"By name. The pages of one directory are in no order."`
	Truncated bool   `json:"truncated" doc:"The directory has more entries."`
	Next      string `json:"next,omitempty" doc:"The cursor that lists them."`
}

// ListFiles lists a whole directory by name, or describes a file, with no mount. The path is as the sandbox sees it.
func (c *Client) ListFiles(ctx context.Context, ref, path string) ([]File, error) {
	files := []File{}
	for page := (FilePage{Truncated: true}); page.Truncated; files = append(files, page.Files...) {
		var err error
		if page, err = call[FilePage](ctx, c, http.MethodGet, "/files", params("ref", ref, "path", path, "cursor", page.Next), nil); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Name, b.Name) })
	return files, nil
}

// FileChange is the result of a write, an edit or a deletion.
type FileChange struct {
	Path      string   `json:"path" doc:"From the root, after any symbolic links."`
	Size      int64    `json:"size" doc:"Of the file as it is now."`
	Created   bool     `json:"created" doc:"Whether a write made the file."`
	Replaced  int      `json:"replaced" doc:"How many strings an edit replaced."`
	Deleted   int      `json:"deleted" doc:"How many files and directories a deletion removed."`
	StillOpen []string `json:"still_open" doc:"Up to 32 replaced or deleted files that a process holds. It keeps the old content."`
}

// WriteFileRequest asks for a file to have some content.
type WriteFileRequest struct {
	Ref, Path  string
	Content    io.Reader
	CreateOnly bool // Fail with Conflict if anything has the path.
}

// WriteFile makes or replaces a file of a live state, mounted or not, and makes the directories above it.
func (c *Client) WriteFile(ctx context.Context, req WriteFileRequest) (FileChange, error) {
	query := params("ref", req.Ref, "path", req.Path, "create_only", strconv.FormatBool(req.CreateOnly))
	return post[FileChange](ctx, c, "/files/content", query, req.Content)
}

// EditFileRequest asks for a string in a file to be replaced.
type EditFileRequest struct {
	Ref  string `json:"ref"`
	Path string `json:"path" doc:"As the sandbox sees it."`
	Old  string `json:"old" doc:"The exact text. The file must have it once, or with all at least once."`
	New  string `json:"new"`
	All  bool   `json:"all,omitempty"`
}

// EditFile replaces a string, and loses no write that others make meanwhile. It fails with Conflict
// if the string is absent or ambiguous, or if a process keeps the file open for writing.
func (c *Client) EditFile(ctx context.Context, req EditFileRequest) (FileChange, error) {
	return call[FileChange](ctx, c, http.MethodPost, "/files/edit", nil, req)
}

// DeleteFileRequest asks for a file, a symbolic link or a directory to be removed.
type DeleteFileRequest struct {
	Ref, Path string
	Recursive bool // A directory goes with all that is in it.
}

// DeleteFile removes all that the request names, or nothing.
func (c *Client) DeleteFile(ctx context.Context, req DeleteFileRequest) (FileChange, error) {
	query := params("ref", req.Ref, "path", req.Path, "recursive", strconv.FormatBool(req.Recursive))
	return call[FileChange](ctx, c, http.MethodDelete, "/files", query, nil)
}

// ReadFile streams a file with no mount. The caller closes it.
func (c *Client) ReadFile(ctx context.Context, ref, path string) (io.ReadCloser, error) {
	return c.download(ctx, "/files/content", params("ref", ref, "path", path))
}
