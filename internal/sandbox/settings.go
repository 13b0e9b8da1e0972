package sandbox

import (
	"path"
	"slices"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const settingsVersion = 1

// settings are what a history remembers besides its files. Each snapshot has a
// copy. A drive or a user's memories has the one route "/".
type settings struct {
	Version   int                 `cbor:"version"`
	Routes    policy.Routes       `cbor:"routes"`          // Before the memories mode is applied.
	Added     policy.Routes       `cbor:"added,omitempty"` // Those that a manifest or an attached drive gave.
	Memories  client.MemoriesMode `cbor:"memories,omitempty"`
	Owner     *client.Owner       `cbor:"owner,omitempty"`
	Env       map[string]string   `cbor:"env,omitempty"`
	Image     string              `cbor:"image,omitempty"`
	Ephemeral bool                `cbor:"ephemeral,omitempty"`
	SettingUp bool                `cbor:"setting_up,omitempty"` // Its manifest's setup has not succeeded yet.
	// MemoriesFrom is the snapshot of the user's memories that forked ones began as, if the user had any.
	MemoriesFrom *snapshot.Link `cbor:"memories_from,omitempty"`

	// Of a volume that sandboxes share.
	Size        int64    `cbor:"size,omitempty"`
	MountPoints []string `cbor:"mount_points,omitempty"`
}

// Equal settings give equal bytes, so a mount that changes nothing writes nothing.
var settingsEncoding, _ = cbor.CoreDetEncOptions().EncMode()

func (s settings) encode() []byte {
	s.Version = settingsVersion
	data, err := settingsEncoding.Marshal(s)
	if err != nil {
		panic(err) // Settings hold only plain data.
	}
	return data
}

func decodeSettings(data []byte) (settings, error) {
	var s settings
	if err := cbor.Unmarshal(data, &s); err != nil {
		return s, fault.Damaged.Errorf("a sandbox's settings cannot be read: %w", err)
	}
	if s.Version != settingsVersion {
		return s, fault.Other.Errorf("a sandbox's settings have version %d and this Loam reads version %d; upgrade Loam", s.Version, settingsVersion)
	}
	return s, nil
}

const rootPath = "/"

// volumeSettings are the settings of a history with one volume.
func volumeSettings(size int64) settings {
	return settings{Size: size, Routes: policy.Routes{{Path: rootPath, Backend: policy.Volume, Scope: policy.ScopeSandbox, Quota: size}}}
}

// disposable reports whether the sandbox goes when it is unmounted.
func (s settings) disposable() bool { return s.Ephemeral || s.SettingUp }

// isOwn reports whether a route's files are in the sandbox's own history.
func isOwn(r policy.Route) bool { return r.Backend == policy.Volume && r.Scope == policy.ScopeSandbox }

// isStored reports whether a route's files are in any history.
func isStored(r policy.Route) bool { return r.Backend == policy.Volume || r.Backend == policy.Drive }

// isMemories is true wherever a policy puts the user's memories, as at /workspace/memories.
func isMemories(r policy.Route) bool {
	return r.Backend == policy.Volume && r.Scope == policy.ScopeUser && path.Base(r.Path) == path.Base(policy.Memories)
}

func isWritableDrive(r policy.Route) bool { return r.Backend == policy.Drive && !r.ReadOnly }

func routeAt(routes policy.Routes, path string) (policy.Route, bool) {
	r, _, ok := routes.Find(path)
	return r, ok && r.Path == path
}

// routes are the routes as the sandbox has them.
func (s settings) routes() policy.Routes {
	routes := slices.Clone(s.Routes)
	for i, r := range routes {
		switch {
		case isMemories(r) && s.Memories == client.MemoriesReadOnly:
			routes[i].ReadOnly = true
		case isMemories(r) && s.Memories == client.MemoriesFork:
			routes[i].Scope = policy.ScopeSandbox
		}
	}
	return routes
}

// rules are what the history's own volume at r must enforce.
func (s settings) rules(r policy.Route, sandbox bool) store.Rules {
	rules := store.Rules{MaxBytes: r.Quota, MaxInodes: r.Inodes, Exclude: r.Exclude, MountPoints: s.MountPoints}
	if sandbox {
		rules.MountPoints = mountPoints(s.Routes, r.Path)
	}
	return rules
}

// follow returns s with the routes that the policy gives today. A volume of the
// sandbox's own stays whatever the policy says, or its files would be out of reach.
func (s settings) follow(p *policy.Policy) (settings, error) {
	routes, err := p.RoutesFor(s.Added)
	if err != nil {
		return s, err
	}
	for _, old := range s.Routes {
		if now, ok := routeAt(routes, old.Path); isOwn(old) && (!ok || !isOwn(now)) {
			routes = routes.With(old)
		}
	}
	s.Routes = routes
	return s, nil
}

// external lists the routes whose content a snapshot notes and does not hold.
func (s settings) external() (paths []string) {
	for _, r := range s.Routes {
		if r.Backend == policy.Host || r.Backend == policy.S3 {
			paths = append(paths, r.Path)
		}
	}
	return paths
}
