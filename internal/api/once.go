package api

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"sync"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/maypok86/otter/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

const (
	maxKeyBytes = 255
	// comparedBytes is how much of a body tells requests apart. The rest may be a stream of any size.
	comparedBytes = 1 << 20
	recentKeys    = 1 << 16
)

type digest = [sha256.Size]byte

var keyParameter = huma.Param{
	Name: client.IdempotencyHeader, In: "header", Schema: &huma.Schema{Type: huma.TypeString},
	Description: "Requests that repeat this key take effect once. Using it for another request is a conflict.",
}

// keyTable runs the requests of one idempotency key one at a time. What makes
// them take effect once is the receipt that the operation commits with its effect.
type keyTable struct {
	// recent has the request that each key last succeeded with. A receipt
	// refuses another request too, but only one that changes the same stream.
	recent *otter.Cache[digest, digest]

	mu      sync.Mutex
	running map[digest]chan struct{}
}

func newKeyTable() *keyTable {
	return &keyTable{recent: otter.Must(&otter.Options[digest, digest]{MaximumSize: recentKeys}), running: map[digest]chan struct{}{}}
}

// middleware gives the caller of a request with a key its Once.
func (k *keyTable) middleware(ctx huma.Context, next func(huma.Context)) {
	r, w := humago.Unwrap(ctx)
	if len(r.Header.Values(client.IdempotencyHeader)) == 0 {
		next(ctx)
		return
	}
	c := callerOf(ctx.Context())
	key, request, err := identify(c, r)
	if err == nil {
		err = k.enter(ctx.Context(), key)
	}
	if err != nil {
		writeError(w, replyTo(err))
		return
	}
	defer k.leave(key)
	if first, used := k.recent.GetIfPresent(key); used && first != request {
		writeError(w, replyTo(snapshot.ErrKeyReused))
		return
	}
	c.limits.Once = snapshot.NewOnce(key[:], request[:])
	if next(ctx); ctx.Status() < http.StatusBadRequest {
		k.recent.Set(key, request)
	}
}

// identify hashes a request's key and what it asks. Each sandbox's own socket
// has keys of its own, so it can neither block nor recall another caller's request.
func identify(c *caller, r *http.Request) (key, request digest, err error) {
	keys := r.Header.Values(client.IdempotencyHeader)
	if len(keys) > 1 || keys[0] == "" || len(keys[0]) > maxKeyBytes {
		return key, request, fault.Usage.Errorf("a request takes one %s of 1 to %d bytes; send a UUID, for instance", client.IdempotencyHeader, maxKeyBytes)
	}
	scope := ""
	if c.self != nil {
		scope = c.self.String()
	}
	start, err := io.ReadAll(io.LimitReader(r.Body, comparedBytes))
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(start), r.Body), r.Body}
	if err != nil {
		return key, request, fault.Usage.Errorf("the request's body cannot be read (%w); send it again, or send less", err)
	}
	key = sha256.Sum256(fmt.Appendf(nil, "%q %q %q", c.tenant, scope, keys[0]))
	request = sha256.Sum256(fmt.Appendf(nil, "%q %q %q %s", r.Method, r.URL.Path, r.URL.Query().Encode(), start))
	return key, request, nil
}

func (k *keyTable) enter(ctx context.Context, key digest) error {
	for {
		k.mu.Lock()
		ended, taken := k.running[key]
		if !taken {
			k.running[key] = make(chan struct{})
		}
		k.mu.Unlock()
		if !taken {
			return nil
		}
		select {
		case <-ended:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (k *keyTable) leave(key digest) {
	k.mu.Lock()
	defer k.mu.Unlock()
	close(k.running[key])
	delete(k.running, key)
}
