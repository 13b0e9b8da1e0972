package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/runner"
)

func run(in *invocation, c *client.Client) error {
	req, err := in.openRequest()
	if err != nil {
		return err
	}
	binds, err := hostBinds(in.StringSlice("bind"))
	if err != nil {
		return err
	}
	// Without --image the sandbox's manifest may still name one, so all else is checked once it is mounted.
	if in.IsSet("image") || in.IsSet("runtime") {
		if err := runner.Check(cmp.Or(in.String("image"), "the manifest's"), in.String("runtime")); err != nil {
			return err
		}
	}
	if err := in.ensureDaemon(); err != nil {
		return err
	}
	held, err := c.StartRun(in.ctx, req)
	if err != nil {
		return err
	}
	var warnings page
	warnings.unavailable(held.Mount.Sandbox, held.Mount.Unavailable)
	warnings.otherHosts(held.Mount)
	fmt.Fprint(in.App.ErrWriter, warnings.String())
	spec := specOf(held.RunStarted)
	spec.Command, spec.Image, spec.Runtime = in.tail, cmp.Or(in.String("image"), spec.Image), in.String("runtime")
	var status int
	if err = cmp.Or(runner.Check(spec.Image, spec.Runtime), checkBinds(binds, spec.Binds)); err == nil {
		spec.Binds = append(spec.Binds, binds...)
		status, err = runner.Run(spec)
	}
	ended, endErr := held.End(in.ctx)
	if errors.Is(endErr, client.Unreachable) && !held.Remote {
		endErr = nil // The closed connection ends the run as well, and a daemon that stopped has unmounted it.
	}
	var news page
	news.unmerged(slices.DeleteFunc(ended.Unmerged, func(problem string) bool { return slices.Contains(held.Mount.Unmerged, problem) }))
	fmt.Fprint(in.App.ErrWriter, news.String())
	if err := cmp.Or(err, endErr); err != nil || status == 0 {
		return err
	}
	return commandStatus(status)
}

func specOf(run client.RunStarted) runner.Spec {
	m := run.Mount
	spec := runner.Spec{Env: m.Env, UID: m.Owner.UID, GID: m.Owner.GID, Hide: run.Hidden, Image: m.Image}
	for _, route := range m.Routes {
		spec.Binds = append(spec.Binds, mount.Bind{Path: route.Path, Source: route.Source, ReadOnly: route.ReadOnly})
	}
	spec.Binds = append(spec.Binds, mount.Bind{Path: mount.ControlPath, Source: m.Control, ReadOnly: true})
	return spec
}
