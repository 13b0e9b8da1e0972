package sandbox

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/snapshot"
)

// List returns the tenant's sandboxes and then its drives, or with a user only theirs.
func (m *Manager) List(tenant, user string) ([]client.Entry, error) {
	if err := checkOptionalUser(user); err != nil {
		return nil, err
	}
	infos, err := m.library.List(tenant)
	if err != nil {
		return nil, err
	}
	inUse, measured := m.Mounted(), m.library.Measured()
	entries := []client.Entry{}
	for _, info := range infos {
		sharedRoute := info.Name.Kind == snapshot.Memories || strings.HasPrefix(info.Name.Name, "/")
		if sharedRoute || user != "" && info.User != user {
			continue
		}
		entry, err := describeHistory(info, inUse[info.ID])
		if err != nil {
			return nil, err
		}
		if entry.Mounted {
			entry.Bytes = m.liveBytes(info, entry.Bytes)
		}
		entry.Space = DescribeSpace(measured.Histories[info.ID])
		entries = append(entries, entry)
	}
	slices.SortFunc(entries, func(a, b client.Entry) int {
		return cmp.Or(strings.Compare(b.Kind, a.Kind), strings.Compare(a.Name, b.Name))
	})
	return entries, nil
}

// DescribeSpace returns a space as the API gives it, or nil if it has not been measured.
func DescribeSpace(s snapshot.Space) *client.Space {
	if s.Time.IsZero() {
		return nil
	}
	return &client.Space{Measured: s.Time, LogicalBytes: s.Logical, StoredBytes: s.Stored, ReclaimableBytes: s.Reclaimable, SavedBytes: max(s.Logical-s.Stored, 0)}
}

// liveBytes counts the writes that are not sealed yet too. For a history that has just gone it returns sealed.
func (m *Manager) liveBytes(info snapshot.Info, sealed int64) (total int64) {
	h, err := m.library.AcquireID(info.ID)
	if err != nil {
		return sealed
	}
	defer h.Release()
	for path := range info.Volumes {
		bytes, _ := h.Volume(path).Usage()
		total += bytes
	}
	return total
}

// Mounted returns the histories of which a volume or a snapshot is mounted on this host.
func (m *Manager) Mounted() map[snapshot.ID]bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	inUse := map[snapshot.ID]bool{}
	for _, mt := range m.mounted {
		inUse[mt.state.info.ID] = true
		for _, used := range mt.Volumes {
			inUse[used.Spec.History] = true
		}
	}
	return inUse
}

func (m *Manager) describeName(name snapshot.Name) (client.Entry, error) {
	info, err := m.library.Stat(name)
	if err != nil {
		return client.Entry{}, explainMissing(err, refOf(name))
	}
	return describeHistory(info, m.Mounted()[info.ID])
}

func describeHistory(info snapshot.Info, mounted bool) (client.Entry, error) {
	s, err := decodeSettings(info.Settings)
	r := refOf(info.Name)
	entry := client.Entry{Ref: r.String(), Kind: string(r.Kind), Name: r.Name, User: info.User,
		Mounted: mounted, Size: s.Size, Created: info.Created, Changed: info.Changed}
	for _, volume := range info.Volumes {
		entry.Bytes += volume.Bytes
	}
	return entry, err
}

// Mounts describes the tenant's mounts.
func (m *Manager) Mounts(tenant string) []client.MountStatus {
	m.mu.Lock()
	defer m.mu.Unlock()
	mounts := []client.MountStatus{}
	for _, mt := range m.mounted {
		if mt.Name.Tenant == tenant {
			mounts = append(mounts, client.MountStatus{Sandbox: mt.Name.Name, Snapshot: string(mt.Snapshot), User: mt.state.info.User,
				Dirs: orEmpty(slices.Sorted(maps.Keys(mt.Dirs))), Runs: len(m.runsOf(mt)), Since: mt.Since, Unavailable: mt.unavailable()})
		}
	}
	slices.SortFunc(mounts, func(a, b client.MountStatus) int {
		return cmp.Or(strings.Compare(a.Sandbox, b.Sandbox), strings.Compare(a.Snapshot, b.Snapshot))
	})
	return mounts
}
