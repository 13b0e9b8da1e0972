package supervisor

import (
	"os"
	"slices"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

var orderStates = map[Order]string{Stop: systemd.SdNotifyStopping, Restart: systemd.SdNotifyReloading}

// notify tells the service manager of a new state, if one started this daemon.
func (s *supervisor) notify(state string) {
	if state == systemd.SdNotifyReloading {
		state += "\n" + systemd.SdNotifyMonotonicUsec()
	}
	if _, err := systemd.SdNotify(false, state); err != nil {
		s.Log.Warn("notify the service manager", "error", err)
	}
}

// childEnvironment keeps a child from speaking for the service that this process is part of.
func childEnvironment() []string {
	return slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "NOTIFY_SOCKET=") })
}
