package bisect

import (
	"context"
	"crypto/rand"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/policy"
)

// OnFork calls use with a throwaway copy of a step. The copy is an ephemeral sandbox
// that a connection holds, so the daemon removes it even if this process is killed.
func OnFork(ctx context.Context, c *client.Client, step client.Step, use func(client.RunStarted) error) (err error) {
	name := "bisect-" + strings.ToLower(rand.Text()[:12])
	held, err := c.StartRun(ctx, client.OpenRequest{Sandbox: name, Options: step.Options})
	if err != nil {
		return err
	}
	defer func() {
		if _, endErr := held.End(context.WithoutCancel(ctx)); err == nil && !errors.Is(endErr, client.Unreachable) {
			err = endErr
		}
	}()
	if step.Options.From == "" {
		if err := showMemories(ctx, c, step.Ref, held.Mount); err != nil {
			return err
		}
	}
	return use(held.RunStarted)
}

// showMemories copies a snapshot of memories into the workspace, and binds that in place of the live ones.
func showMemories(ctx context.Context, c *client.Client, snapshot string, mount client.Mount) error {
	tar, err := c.Export(ctx, client.ExportRequest{Ref: snapshot, Sockets: true})
	if err != nil {
		return err
	}
	defer tar.Close()
	workspace := slices.IndexFunc(mount.Routes, func(r client.Route) bool { return r.Path == policy.Workspace })
	for i, r := range mount.Routes {
		if workspace >= 0 && path.Base(r.Path) == path.Base(policy.Memories) {
			mount.Routes[i].Source = mount.Routes[workspace].Source
		}
	}
	_, err = c.Import(ctx, client.ImportRequest{Ref: mount.Sandbox, Path: policy.Workspace, Archive: tar})
	return err
}
