package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/mount"
)

// adviseOnDaemon fits the client's advice on a missing daemon to this command line.
// Followed as it stands, that advice would start the daemon of the default home.
func (in *invocation) adviseOnDaemon(socket string, err error) error {
	cause := fmt.Sprintf("no daemon answers at %q; ", socket)
	if !errors.Is(err, client.Unreachable) || !strings.HasPrefix(err.Error(), cause) {
		return err
	}
	advice := fmt.Sprintf(`start one with "%s"`, in.startCommand())
	switch {
	case socket == mount.SocketPath:
		advice = "the sandbox was unmounted, or the daemon on its host has stopped"
	case in.command.name == "stop":
		advice = "there is nothing to stop"
	}
	return &client.Error{Code: client.Unreachable, Message: cause + advice}
}

// startCommand repeats the flags that say where the daemon is, unless the environment says so too.
func (in *invocation) startCommand() string {
	words := []string{"loam daemon --detach"}
	for _, flag := range []string{"home", "socket"} {
		if value := in.String(flag); value != os.Getenv("LOAM_"+strings.ToUpper(flag)) {
			words = append(words, "--"+flag, shellWord(value))
		}
	}
	return strings.Join(words, " ")
}
