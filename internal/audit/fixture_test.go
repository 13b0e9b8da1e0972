package audit

import (
	"context"
	"log/slog"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/simdisk"
)

const tenant = "acme"

var quiet = slog.New(slog.DiscardHandler)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A home has a log on a simulated disk.
type home struct {
	*Log
	t      testing.TB
	disk   *simdisk.Disk
	remote *cluster.Cluster
}

func newHome(t testing.TB, seed uint64, in *bucket) *home {
	h := &home{t: t, disk: simdisk.New("/home", seed)}
	if in != nil {
		config := cluster.Config{URL: "s3://bucket", KeyFile: in.keyFile, Bucket: in}
		h.remote = must(cluster.Join(h.root(), config, false, quiet))
	}
	h.restart(h.disk)
	for _, user := range []string{"", "alice", "bob"} {
		must(h.ring.Ensure(tenant, user))
	}
	return h
}

func (h *home) root() disk.Dir { return disk.On(h.disk, "/home") }

// restart opens the log as the next worker would.
func (h *home) restart(on *simdisk.Disk) {
	h.disk = on
	var ring *keys.Ring
	if dir := must(h.root().Sub("keys")); h.remote == nil {
		ring = must(keys.Open(dir, true))
	} else {
		ring = must(keys.OpenShared(dir, h.remote.Master, h.remote))
	}
	h.Log = must(Open(h.root(), ring, h.remote, quiet))
}

func (h *home) entry(user, ref string) Entry {
	return Entry{Action: "snapshot", Outcome: client.Done, Via: client.ViaHost, Tenant: h.Owner(tenant, ""), About: Subject{Owner: h.Owner(tenant, user), Ref: ref}}
}

// addSegment records one entry for each ref, and closes their segment.
func (h *home) addSegment(refs ...string) {
	h.add(refs...)
	h.mu.Lock()
	h.rollLocked()
	h.mu.Unlock()
	check(h.Flush())
}

func (h *home) add(refs ...string) {
	for _, ref := range refs {
		h.Record(h.entry("alice", ref))
	}
}

func (h *home) records(filter client.AuditFilter) (all []client.AuditRecord) {
	check(h.List(h.t.Context(), tenant, filter, func(r *client.AuditRecord) error {
		all = append(all, *r)
		return nil
	}))
	return all
}

func (h *home) refs() string {
	var refs []string
	for _, r := range h.records(client.AuditFilter{}) {
		refs = append(refs, r.Ref)
	}
	return strings.Join(refs, " ")
}

func (h *home) wantRefs(want string) {
	h.t.Helper()
	if got := h.refs(); got != want {
		h.t.Errorf("the records are about %q, want %q", got, want)
	}
}

func (h *home) wantWhole() []client.AuditChain {
	h.t.Helper()
	verified := must(h.Verify(h.t.Context()))
	if len(verified.Problems) > 0 {
		h.t.Errorf("problems: %q", verified.Problems)
	}
	return verified.Chains
}

func (h *home) wantProblem(fragment string) {
	h.t.Helper()
	if problems := must(h.Verify(h.t.Context())).Problems; len(problems) == 0 || !strings.Contains(strings.Join(problems, "\n"), fragment) {
		h.t.Errorf("problems: %q, want one with %q", problems, fragment)
	}
}

// A bucket counts what it is asked for.
type bucket struct {
	objects.Store
	keyFile  string
	requests atomic.Int64
}

func newBucket(t testing.TB) *bucket {
	return &bucket{Store: must(objects.OpenDirectory(t.TempDir())), keyFile: filepath.Join(t.TempDir(), "key")}
}

func (b *bucket) Create(ctx context.Context, name string, content []byte) error {
	b.requests.Add(1)
	return b.Store.Create(ctx, name, content)
}

func (b *bucket) Get(ctx context.Context, name string) ([]byte, error) {
	b.requests.Add(1)
	return b.Store.Get(ctx, name)
}

func (b *bucket) List(ctx context.Context, prefix, after string, limit int) ([]objects.Object, error) {
	b.requests.Add(1)
	return b.Store.List(ctx, prefix, after, limit)
}

func (b *bucket) names(h *home) (names []string) {
	for _, object := range must(b.Store.List(h.t.Context(), bucketPrefix+h.chain+"/", "", objects.MaxPage)) {
		names = append(names, object.Name)
	}
	return names
}
