package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"sync"
)

// VersionHeader has the client's version in a request, and the daemon's in a reply.
// They need not agree: it only lets the side that cannot understand the other say why.
const VersionHeader = "Loam-Version"

const module = "github.com/loamfs/loam"

// version is that of this module, in whatever program has it.
var version = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
})

// unreadable tells a reply of another shape from one that broke off.
func (c *Client) unreadable(ctx context.Context, resp *http.Response, err error) error {
	if _, misfit := errors.AsType[*json.UnmarshalTypeError](err); misfit {
		return &Error{Failed, fmt.Sprintf("the daemon, version %.80q, has carried out the request, but this client, version %q, cannot read its reply (%v); use a client of the daemon's version",
			resp.Header.Get(VersionHeader), version(), err)}
	}
	return c.unreachable(ctx, fmt.Errorf("read the reply: %w", err))
}
