package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
)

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
