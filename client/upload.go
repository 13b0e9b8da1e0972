package client

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"sync/atomic"
)

// post is call for a body that is the caller's stream. Nil is an empty one.
func post[T any](ctx context.Context, c *Client, path string, query url.Values, content io.Reader) (T, error) {
	source := &upload{Reader: cmp.Or[io.Reader](content, http.NoBody)}
	result, err := call[T](ctx, c, http.MethodPost, path, query, source)
	if failure := source.failure.Load(); err != nil && failure != nil {
		err = *failure
	}
	return result, err
}

// upload keeps a failure to read the caller's stream from being taken for a lost daemon.
type upload struct {
	io.Reader
	failure atomic.Pointer[error]
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.Reader.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		u.failure.Store(&err)
	}
	return n, err
}
