package daemon

import (
	"context"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/internal/volumeplugin"
)

// pluginSandboxes gives the volume plugin the default tenant's sandboxes.
type pluginSandboxes struct{ manager *sandbox.Manager }

func (p pluginSandboxes) Create(ctx context.Context, name string, o volumeplugin.Options) error {
	options := client.Options{User: o.User, From: o.From, Memories: client.MemoriesMode(strings.ToLower(o.Memories))}
	if o.Owner != "" {
		uid, gid, err := ref.ParseOwner(o.Owner)
		if err != nil {
			return err
		}
		options.Owner = &client.Owner{UID: uid, GID: gid}
	}
	return p.recorded("create", name, func() error {
		_, err := p.manager.Create(ctx, client.DefaultTenant, client.OpenRequest{Sandbox: name, Options: options}, "")
		return err
	})
}

func (p pluginSandboxes) Remove(_ context.Context, name string) error {
	r := ref.Ref{Kind: ref.Sandbox, Name: name}
	p.manager.CatchUp(client.DefaultTenant, r)
	return p.recorded("remove", name, func() error { return p.manager.Remove(client.DefaultTenant, r) })
}

func (p pluginSandboxes) List(context.Context) (names []string, err error) {
	entries, err := p.manager.List(client.DefaultTenant, "")
	for _, entry := range entries {
		if entry.Kind == string(ref.Sandbox) {
			names = append(names, entry.Name)
		}
	}
	return names, err
}

func (p pluginSandboxes) Binds(_ context.Context, name string) ([]mount.Bind, error) {
	return p.manager.Binds(client.DefaultTenant, name)
}

func (p pluginSandboxes) Hold(ctx context.Context, name, holder string) (binds []mount.Bind, err error) {
	err = p.recorded("mount", name, func() error {
		binds, err = p.manager.Hold(ctx, client.DefaultTenant, name, holder)
		return err
	})
	return binds, err
}

func (p pluginSandboxes) Release(_ context.Context, name, holder string) error {
	return p.recorded("unmount", name, func() error { return p.manager.Release(client.DefaultTenant, name, holder) })
}

func (p pluginSandboxes) recorded(action, name string, act func() error) error {
	record := p.manager.Recorder(client.ViaPlugin, action, client.DefaultTenant, name, "")
	err := act()
	record(err)
	return err
}
