package mount

import (
	"fmt"
	"os"
	"slices"
	"strconv"

	"github.com/moby/sys/mountinfo"
)

// Holder is a bind of a shared volume inside a container.
type Holder struct {
	PID  int // of one process in the container
	Path string
}

// Lingering finds the containers that have bound one of a sandbox's own volumes,
// and returns their binds of its shared ones, which unmounting cannot revoke.
func (t *Table) Lingering(ownVolumes, sharedVolumes []string) []Holder {
	host, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.FSType != fsType, false })
	if err != nil || len(sharedVolumes) == 0 {
		return nil
	}
	own, shared := t.devices(host, ownVolumes), t.devices(host, sharedVolumes)
	// A namespace starts as a copy of the host's, which is not yet a bind.
	inherited := map[placed]bool{}
	for _, m := range host {
		inherited[placed{deviceOf(m), m.Mountpoint}] = true
	}
	var holders []Holder
	for _, pid := range otherNamespaces() {
		var held []Holder
		ofSandbox := false
		for _, m := range mountsOf(pid) {
			switch device := deviceOf(m); {
			case inherited[placed{device, m.Mountpoint}]:
			case own[device]:
				ofSandbox = true
			case shared[device]:
				held = append(held, Holder{PID: pid, Path: m.Mountpoint})
			}
		}
		if ofSandbox {
			holders = append(holders, held...)
		}
	}
	return holders
}

type device struct{ major, minor int }

type placed struct {
	device
	path string
}

func deviceOf(m *mountinfo.Info) device { return device{m.Major, m.Minor} }

func (t *Table) devices(host []*mountinfo.Info, ids []string) map[device]bool {
	devices := map[device]bool{}
	for _, id := range ids {
		dir := t.VolumeDir(id)
		if i := slices.IndexFunc(host, func(m *mountinfo.Info) bool { return m.Mountpoint == dir }); i >= 0 {
			devices[deviceOf(host[i])] = true
		}
	}
	return devices
}

// otherNamespaces returns one process of each mount namespace that can be seen, but our own.
func otherNamespaces() []int {
	ours, _ := os.Readlink("/proc/self/ns/mnt")
	seen := map[string]bool{ours: true}
	names, _ := namesExcept("/proc", nil)
	var pids []int
	for _, name := range names {
		pid, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		if namespace, err := os.Readlink(namespacePath(pid)); err == nil && !seen[namespace] {
			seen[namespace] = true
			pids = append(pids, pid)
		}
	}
	return pids
}

// mountsOf returns a process's mount table, or nothing if it has exited.
func mountsOf(pid int) []*mountinfo.Info {
	table, err := os.Open(fmt.Sprintf("/proc/%d/mountinfo", pid))
	if err != nil {
		return nil
	}
	defer table.Close()
	mounts, _ := mountinfo.GetMountsFromReader(table, nil)
	return mounts
}
