// Package client is the Go API of Loam: the types of the control API, and a
// client that speaks it over the host socket or over a sandbox's own socket.
//
// A ref is SANDBOX, drive/NAME or memories/USER, optionally followed by
// @SNAPSHOT. On a sandbox's own socket, Self names that sandbox.
package client

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/url"

	"github.com/loamfs/loam/internal/unixsock"
)

// Self names the sandbox whose own socket the client is connected to.
const Self = "self"

// DefaultTenant is the tenant of a request that names none.
const DefaultTenant = "default"

// TenantHeader names the tenant of a request on the host socket.
const TenantHeader = "Loam-Tenant"

// IdempotencyHeader holds the key under which a request takes effect once.
const IdempotencyHeader = "Idempotency-Key"

type idempotencyKey struct{}

// WithIdempotencyKey returns a context for one call and its retries. However often
// that call is made, even across a crash of the daemon, it takes effect once.
// Using the key for a different call fails with Conflict.
func WithIdempotencyKey(ctx context.Context, key string) context.Context {
	return context.WithValue(ctx, idempotencyKey{}, key)
}

// ActorHeader holds the caller's claim of whom it acts for, percent-encoded.
const ActorHeader = "Loam-Actor"

type actorKey struct{}

// WithActor returns a context whose calls say whom they act for. The audit record
// keeps that as a claim: up to 256 bytes of printable text, which nothing checks.
func WithActor(ctx context.Context, actor string) context.Context {
	return context.WithValue(ctx, actorKey{}, actor)
}

// Client calls one daemon. It is safe for concurrent use and needs no closing.
type Client struct {
	socket string
	tenant string
	http   *http.Client
}

// New returns a client of the daemon behind a unix socket. An empty tenant
// means DefaultTenant on the host socket, and the sandbox's tenant on its own.
func New(socket, tenant string) *Client {
	c := &Client{socket: socket, tenant: tenant}
	c.http = &http.Client{Transport: &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return c.dial(ctx) },
		// A connection that idles would race with a restart of the worker; a new one waits for it.
		DisableKeepAlives:  true,
		DisableCompression: true,
	}}
	return c
}

func (c *Client) dial(ctx context.Context) (net.Conn, error) {
	return unixsock.Dial(ctx, c.socket)
}

func (c *Client) newRequest(ctx context.Context, method, path string, query url.Values, body any) (*http.Request, error) {
	content, isStream := body.(io.Reader)
	if body != nil && !isStream {
		var data bytes.Buffer
		encoder := json.NewEncoder(&data)
		encoder.SetEscapeHTML(false) // An operation's result is kept as it arrives.
		if err := encoder.Encode(body); err != nil {
			return nil, err
		}
		content = bytes.NewReader(bytes.TrimSpace(data.Bytes())) // A stored receipt knows its request by these bytes.
	}
	target := "http://loam/v1" + path
	if len(query) > 0 {
		target += "?" + query.Encode()
	}
	req, err := http.NewRequestWithContext(ctx, method, target, content)
	if err != nil {
		return nil, err
	}
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	req.Header.Set(VersionHeader, version())
	if c.tenant != "" {
		req.Header.Set(TenantHeader, url.PathEscape(c.tenant))
	}
	if key, ok := ctx.Value(idempotencyKey{}).(string); ok {
		req.Header.Set(IdempotencyHeader, key)
	}
	if actor, _ := ctx.Value(actorKey{}).(string); actor != "" {
		req.Header.Set(ActorHeader, url.PathEscape(actor))
	}
	return req, nil
}

// send returns a successful response, whose body the caller closes.
func (c *Client) send(ctx context.Context, method, path string, query url.Values, body any) (*http.Response, error) {
	req, err := c.newRequest(ctx, method, path, query, body)
	if err != nil {
		return nil, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	if resp.StatusCode >= http.StatusBadRequest {
		defer resp.Body.Close()
		return nil, errorOf(resp)
	}
	return resp, nil
}

func call[T any](ctx context.Context, c *Client, method, path string, query url.Values, body any) (T, error) {
	var result T
	resp, err := c.send(ctx, method, path, query, body)
	if err != nil {
		return result, err
	}
	defer resp.Body.Close()
	if err := json.NewDecoder(resp.Body).Decode(&result); err != nil {
		return result, c.unreadable(ctx, resp, err)
	}
	return result, nil
}

// params builds a query from names and values, leaving out the empty ones.
func params(pairs ...string) url.Values {
	query := url.Values{}
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return query
}
