package clustertest

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fill"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/retention"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const tenant = "acme"

var memories = snapshot.Name{Tenant: tenant, Kind: snapshot.Memories, Name: "default"}

func named(name string) snapshot.Name {
	return snapshot.Name{Tenant: tenant, Kind: snapshot.Sandbox, Name: name}
}

func live(name string) ref.Ref { return ref.Ref{Kind: ref.Sandbox, Name: name} }

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// A world is a bucket and its key file.
type world struct {
	t       *testing.T
	bucket  objects.Store
	keyFile string
	late    sync.WaitGroup // requests that take effect after their callers gave up
}

func newWorld(t *testing.T) *world {
	return &world{t: t, bucket: must(objects.OpenDirectory(t.TempDir())), keyFile: filepath.Join(t.TempDir(), "key")}
}

// A host is a worker with no mounts.
type host struct {
	*link
	home  string
	lease time.Duration
	// tends is false for a host that sends only when told to.
	tends bool

	library   *snapshot.Library
	sandboxes *sandbox.Manager
	artifacts *artifact.Store
	keeper    *retention.Keeper
}

func (w *world) newHost() *host {
	h := &host{link: &link{Store: w.bucket, world: w}, home: w.t.TempDir()}
	w.t.Cleanup(h.kill)
	return h
}

func (w *world) startHost() *host {
	h := w.newHost()
	check(h.start())
	return h
}

func (h *host) start() error {
	return h.open(cluster.Config{URL: "s3://bucket/prefix", KeyFile: h.world.keyFile, Bucket: h.link, Lease: h.lease})
}

func (h *host) open(remote cluster.Config) (err error) {
	log := slog.New(slog.DiscardHandler)
	if h.library, err = snapshot.Open(disk.At(h.home), snapshot.Options{Log: log, Remote: remote}); err != nil {
		return err
	}
	h.sandboxes = sandbox.New(sandbox.Config{Log: log, Policy: policy.Default(), Library: h.library})
	h.artifacts = artifact.NewStore(h.library, h.sandboxes)
	h.keeper = retention.New(retention.Config{Log: log, Library: h.library, Sandboxes: h.sandboxes, Artifacts: h.artifacts})
	check(h.artifacts.ResumeQueue())
	if h.tends {
		h.library.Tend(h.sandboxes.Evict)
	}
	return nil
}

// kill seals and sends nothing.
func (h *host) kill() {
	if h.library != nil {
		h.sandboxes.Close()
		check(h.library.Close())
		h.library = nil
	}
}

func (h *host) create(name string) {
	h.library.Ask()
	must(h.sandboxes.Create(context.Background(), tenant, client.OpenRequest{Sandbox: name}, ""))
}

// sync syncs everything, and says what the command would.
func (h *host) sync() error {
	h.library.Ask()
	return h.sandboxes.Sync(tenant, ref.Ref{}, "")
}

// A session stands for a mount.
type session struct {
	*snapshot.History
	volume  string
	unclaim func()
}

func (h *host) enter(name snapshot.Name, force bool) (*session, error) {
	h.library.Ask()
	history, err := h.library.Acquire(name)
	if err != nil {
		return nil, err
	}
	s := &session{History: history, volume: volumeOf(name)}
	if s.unclaim, _, err = history.Seize(force); err != nil {
		history.Release()
		return nil, err
	}
	return s, nil
}

func volumeOf(name snapshot.Name) string {
	if name.Kind == snapshot.Sandbox {
		return policy.Workspace
	}
	return "/"
}

func (s *session) close() {
	s.unclaim()
	s.Release()
}

func (s *session) write(file, content string) error {
	return fill.Content(s.Volume(s.volume), file, []byte(content), 0o644)
}

// add appends a line, and returns the whole file. Like the kernel, it looks the name
// up again if the file was replaced meanwhile, as a merge of the memories does.
func (s *session) add(file, line string) (string, error) {
	content, err := s.tryAdd(file, line)
	if errors.Is(err, syscall.ESTALE) && s.Info().Name == memories {
		return s.tryAdd(file, line)
	}
	return content, err
}

func (s *session) tryAdd(file, line string) (string, error) {
	v := s.Volume(s.volume)
	before, err := contentOf(v, file)
	if err == nil && before == "" {
		return line + "\n", s.write(file, line+"\n")
	}
	var a store.Attr
	if err == nil {
		a, err = v.Lstat(file)
	}
	if err == nil {
		err = v.Write(store.Request{}, a.Ino, a.Size, []byte(line+"\n"), 0)
	}
	return before + line + "\n", err
}

// contentOf takes a missing file for an empty one.
func contentOf(v *store.Volume, file string) (string, error) {
	a, err := v.Lstat(file)
	if err != nil || !a.Exists() {
		return "", err
	}
	content, err := io.ReadAll(v.Reader(a))
	return string(content), err
}

func (h *host) read(name snapshot.Name, file string) string {
	h.library.Ask()
	history := must(h.library.Acquire(name))
	defer history.Release()
	return must(contentOf(history.Volume(volumeOf(name)), file))
}

// edit writes a file in a session of its own, and sends nothing.
func (h *host) edit(name snapshot.Name, file, content string) {
	s := must(h.enter(name, false))
	defer s.close()
	check(s.write(file, content))
}
