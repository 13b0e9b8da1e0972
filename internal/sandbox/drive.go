package sandbox

import (
	"cmp"

	"github.com/dustin/go-humanize"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const (
	defaultDriveSize = 1 << 40
	maxDriveSize     = 16 << 40
)

// CreateDrive makes a drive of a user, or with none of the tenant.
func (m *Manager) CreateDrive(tenant string, req client.DriveRequest, once snapshot.Once) (client.Entry, error) {
	drive := ref.Ref{Kind: ref.Drive, Name: req.Name}
	size := cmp.Or(req.Size, defaultDriveSize)
	if size < 0 || size > maxDriveSize {
		return client.Entry{}, fault.Usage.Errorf("a drive cannot have %d bytes; give a size of at most %s", size, humanize.IBytes(maxDriveSize))
	}
	if _, done, err := recall[bool](m, tenant, once); err != nil {
		return client.Entry{}, err
	} else if done {
		return m.describeName(nameOf(tenant, drive))
	}
	if err := cmp.Or(checkOptionalUser(req.User), m.checkFree(tenant, drive)); err != nil {
		return client.Entry{}, err
	}
	var first store.State
	if req.From != "" {
		var err error
		if first, err = m.extractDir(tenant, req.From); err != nil {
			return client.Entry{}, err
		}
	}
	if first.Bytes > size {
		return client.Entry{}, fault.Refused.Errorf("%q holds %d bytes, more than the drive's %d; give a larger --size", req.From, first.Bytes, size)
	}
	spec := snapshot.Spec{Name: nameOf(tenant, drive), User: req.User, Settings: volumeSettings(size).encode(), Volumes: map[string]store.State{rootPath: first}}
	spec.Once, spec.Outcome = once, true
	if err := m.library.Create(spec); err != nil {
		return client.Entry{}, err
	}
	return m.describeName(spec.Name)
}

// extractDir returns the directory at REF:PATH as a volume, without its excluded files.
func (m *Manager) extractDir(tenant, from string) (store.State, error) {
	text, path := ref.SplitPath(from)
	r, err := ref.Parse(text)
	if err != nil {
		return store.State{}, err
	}
	st, err := m.openSource(tenant, r)
	if err != nil {
		return store.State{}, err
	}
	defer st.close()
	n, err := st.walk(cmp.Or(path, "."))
	if err != nil {
		return store.State{}, err
	}
	if n.volume == nil || !n.isDir() {
		return store.State{}, fault.Usage.Errorf("%q is not a directory inside a route; name one, such as /workspace", n.path)
	}
	return st.extract(n)
}
