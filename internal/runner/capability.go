package runner

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// rootCapabilities are what root keeps in a sandbox: enough to unpack archives,
// install packages and switch users, and nothing that undoes a mount.
var rootCapabilities = map[string]uint{
	"CHOWN":            unix.CAP_CHOWN,
	"DAC_OVERRIDE":     unix.CAP_DAC_OVERRIDE,
	"FOWNER":           unix.CAP_FOWNER,
	"FSETID":           unix.CAP_FSETID,
	"KILL":             unix.CAP_KILL,
	"NET_BIND_SERVICE": unix.CAP_NET_BIND_SERVICE,
	"SETFCAP":          unix.CAP_SETFCAP,
	"SETGID":           unix.CAP_SETGID,
	"SETUID":           unix.CAP_SETUID,
}

// dropCapabilities limits what programs started from the calling thread can have.
func dropCapabilities() error {
	var kept uint64
	if os.Geteuid() == 0 {
		for _, capability := range rootCapabilities {
			kept |= 1 << capability
		}
	}
	for capability := range uintptr(64) {
		if kept&(1<<capability) != 0 {
			continue
		}
		// EINVAL: past the last one that this kernel knows.
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, capability, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
			return err
		}
	}
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	for i := range sets {
		permitted := sets[i].Permitted & uint32(kept>>(32*i))
		// With nothing inheritable, the ambient set is emptied too.
		sets[i] = unix.CapUserData{Effective: permitted, Permitted: permitted}
	}
	return unix.Capset(&header, &sets[0])
}
