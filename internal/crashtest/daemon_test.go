package crashtest

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"path/filepath"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/api"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/retention"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/internal/simdisk"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const workspace = "/workspace"

// A daemon is a worker without its mounts: changes go straight to the volumes.
type daemon struct {
	*client.Client
	library   *snapshot.Library
	sandboxes *sandbox.Manager
	keeper    *retention.Keeper
	server    *api.Server
	held      map[string]*snapshot.History
}

type unsupervised struct{ api.Process }

func (unsupervised) Answered() {}

func startDaemon(home string, device *simdisk.Disk) (*daemon, error) {
	log, rules := slog.New(slog.DiscardHandler), policy.Default()
	rules.Retention.KeepLast, rules.Retention.Artifacts = keptSnapshots, policy.Rule{KeepLast: 1, KeepWithin: rules.Retention.KeepWithin}
	library, err := snapshot.Open(disk.On(device, home), snapshot.Options{Log: log})
	if err != nil {
		return nil, err
	}
	socket := filepath.Join(home, "control.sock")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		panic(err)
	}
	d := &daemon{Client: client.New(socket, ""), library: library, held: map[string]*snapshot.History{}}
	d.sandboxes = sandbox.New(sandbox.Config{Log: log, Policy: rules, Library: library})
	artifacts := artifact.NewStore(library, d.sandboxes)
	d.keeper = retention.New(retention.Config{Log: log, Library: library, Sandboxes: d.sandboxes, Artifacts: artifacts})
	d.server = api.New(api.Config{Log: log, Process: unsupervised{}, Library: library, Sandboxes: d.sandboxes, Artifacts: artifacts, Retention: d.keeper})
	d.server.ServeHost(listener)
	return d, nil
}

// discard frees a daemon whose disk has stopped, so that it can save nothing.
func (d *daemon) discard() {
	d.server.Drain(context.Background())
	d.sandboxes.Close()
	_ = d.library.Close()
}

// history holds a sandbox open, as a mount would.
func (d *daemon) history(name string) (h *snapshot.History, err error) {
	if h = d.held[name]; h == nil {
		if h, err = d.library.Acquire(snapshot.Name{Tenant: client.DefaultTenant, Kind: snapshot.Sandbox, Name: name}); err == nil {
			d.held[name] = h
		}
	}
	return h, err
}

func (d *daemon) release(name string) {
	if h := d.held[name]; h != nil {
		delete(d.held, name)
		h.Release()
	}
}

// files is the content of each file of a workspace.
type files map[string]string

// read returns a sandbox's live files, or with a name those of its snapshot.
func (d *daemon) read(sandbox, snapshotName string) (files, error) {
	h, err := d.history(sandbox)
	if err != nil {
		return nil, err
	}
	v := h.Volume(workspace)
	if snapshotName != "" {
		s, err := h.Resolve(snapshotName)
		if err != nil {
			return nil, err
		}
		v = d.library.View(s.Volumes[workspace])
	}
	found := files{}
	var readErr error
	err = v.List(store.Root, func(name string, a store.Attr) bool {
		var content []byte
		content, readErr = io.ReadAll(v.Reader(a))
		found[name] = string(content)
		return readErr == nil
	})
	return found, errors.Join(err, readErr)
}

func (d *daemon) readArtifact(ref client.ArtifactRef) (string, error) {
	stream, err := d.ReadArtifact(context.Background(), ref)
	if err != nil {
		return "", err
	}
	defer stream.Close()
	content, err := io.ReadAll(stream)
	return string(content), err
}
