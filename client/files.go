package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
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
	return c.download(ctx, "/files/content", params("ref", ref, "path", path))
}

func (c *Client) download(ctx context.Context, path string, query url.Values) (io.ReadCloser, error) {
	resp, err := c.send(ctx, http.MethodGet, path, query, nil) //nolint:bodyclose // The caller closes it.
	if err != nil {
		return nil, err
	}
	// The daemon can only cut a reply short. Asking for the rest tells why it did.
	explain := func(offset int64, cause error) error {
		query.Set("offset", strconv.FormatInt(offset, 10))
		rest, err := c.send(ctx, http.MethodGet, path, query, nil)
		if err != nil {
			return err
		}
		defer rest.Body.Close()
		return c.unreachable(ctx, cause)
	}
	return &content{ReadCloser: resp.Body, explain: explain}, nil
}

type content struct {
	io.ReadCloser
	offset  int64
	explain func(offset int64, cause error) error
}

func (c *content) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.offset += int64(n)
	if err != nil && !errors.Is(err, io.EOF) {
		err = c.explain(c.offset, err)
	}
	return n, err
}
