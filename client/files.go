package client

import (
	"context"
	"io"
	"net/http"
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

// ListFiles lists a directory, or describes a file, with no mount. The path is as the sandbox sees it.
func (c *Client) ListFiles(ctx context.Context, ref, path string) ([]File, error) {
	return call[[]File](ctx, c, http.MethodGet, "/files", params("ref", ref, "path", path), nil)
}

// ReadFile streams a file with no mount. The caller closes it.
func (c *Client) ReadFile(ctx context.Context, ref, path string) (io.ReadCloser, error) {
	resp, err := c.send(ctx, http.MethodGet, "/files/content", params("ref", ref, "path", path), nil)
	if err != nil {
		return nil, err
	}
	return content{resp}, nil
}

// Trailers of a streamed reply that failed after its first byte.
const (
	ErrorCodeTrailer    = "Loam-Error-Code"
	ErrorMessageTrailer = "Loam-Error-Message"
)

// content is a streamed reply. It ends with the daemon's error instead of io.EOF if there was one.
type content struct{ resp *http.Response }

func (c content) Read(p []byte) (int, error) {
	n, err := c.resp.Body.Read(p)
	if code := c.resp.Trailer.Get(ErrorCodeTrailer); err != nil && code != "" {
		err = &Error{Code(code), c.resp.Trailer.Get(ErrorMessageTrailer)}
	}
	return n, err
}

func (c content) Close() error { return c.resp.Body.Close() }
