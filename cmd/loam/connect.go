package main

import (
	"cmp"
	"os"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/daemon"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/ref"
)

// location returns where the daemon is, or would be.
func (in *invocation) location() (options daemon.Options, err error) {
	if options.Socket, err = in.path("socket"); err != nil {
		return options, err
	}
	if options.Home, err = in.path("home"); err == nil && options.Home == "" {
		options.Home, err = daemon.DefaultHome()
	}
	options.Socket = cmp.Or(options.Socket, daemon.DefaultSocket(options.Home))
	return options, err
}

// socket returns the socket that was named or, inside a sandbox with no home named, its own; or "".
func (in *invocation) socket() string {
	if in.String("socket") == "" && in.String("home") == "" {
		if _, err := os.Stat(mount.SocketPath); err == nil {
			return mount.SocketPath
		}
	}
	return in.String("socket")
}

// withDaemon gives an action a client of the daemon.
func withDaemon(action func(*invocation, *client.Client) error) func(*invocation) error {
	return func(in *invocation) error {
		socket, tenant := in.socket(), in.String("tenant")
		if socket == "" {
			location, err := in.location()
			if err != nil {
				return err
			}
			socket = location.Socket
		}
		if tenant != "" {
			if err := ref.CheckName("tenant", tenant); err != nil {
				return err
			}
		}
		if actor := in.String("actor"); actor != "" {
			in.ctx = client.WithActor(in.ctx, actor)
		}
		c := client.New(socket, tenant)
		return in.adviseOnDaemon(socket, in.suggestRef(c, action(in, c)))
	}
}

// ensureDaemon starts a daemon if none runs. A socket named without a home
// belongs to a daemon that this process knows too little to start.
func (in *invocation) ensureDaemon() error {
	if in.socket() != "" && in.String("home") == "" {
		return nil
	}
	location, err := in.location()
	if err != nil {
		return err
	}
	return daemon.Ensure(in.ctx, location)
}
