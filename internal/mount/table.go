// Package mount puts volumes and sandboxes into the kernel's mount table.
//
// Each volume is mounted once, under the home, and a route is a bind of it:
//
//	mounts/volumes/ID           a volume, of type fuse.loam
//	mounts/stages/ID/control    the sandbox's socket and the loam binary
//	mounts/stages/ID/scratch-N  a scratch route
//	mounts/stages/ID/host-N     a host route, without the mounts below it
//	mounts/stages/ID/secrets    memory that holds the secrets
//	mounts/stages/ID/root       the sandbox's directory, unless the user named one
//	mounts/stages/ID/dirs       a link to each directory that the user named
//
// A process that waits on a mount it serves can deadlock or become unkillable,
// so whatever could touch a Loam mount runs in a short-lived helper process.
package mount

import (
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Where a sandbox's processes find Loam.
const (
	ControlPath = "/run/loam"
	SocketPath  = ControlPath + "/" + socketName
)

const (
	socketName = "control.sock"
	// controlName is ControlPath's counterpart in a sandbox's directory on the host.
	controlName = ".loam"
)

// Kind is what stands behind a route.
type Kind string

// The kinds of route.
const (
	Volume  Kind = "volume"
	Host    Kind = "host"
	Scratch Kind = "scratch"
	Secret  Kind = "secret"
)

// Route is one path of a sandbox.
type Route struct {
	Path          string
	Kind          Kind
	Source        string // Table.VolumeDir or a host directory
	ReadOnly      bool
	Bytes, Inodes int64 // the quota of a scratch route; 0 is unlimited
}

// Plan describes a sandbox to expose.
type Plan struct {
	ID       string // of this mount: one path element
	Dir      string // from CheckDir; empty for a directory under the home
	UID, GID uint32
	Routes   []Route
	Secrets  map[string][]byte
}

// Bind says what a container binds to get one path of a sandbox.
type Bind struct {
	Path     string `json:"path"`
	Source   string `json:"source"`
	ReadOnly bool   `json:"read_only"`
}

// Exposed is a sandbox as the host sees it.
type Exposed struct {
	Dir    string
	Binds  []Bind // each after those it is nested in
	Socket string // where to listen for the sandbox's own requests
}

// Table is the mounts of one home. It is safe for concurrent use on different ids.
type Table struct{ home string }

// NewTable returns the table of an existing home.
func NewTable(home string) *Table {
	// The kernel lists mounts by their real paths.
	if resolved, err := filepath.EvalSymlinks(home); err == nil {
		home = resolved
	}
	if absolute, err := filepath.Abs(home); err == nil {
		home = absolute
	}
	return &Table{home: home}
}

func (t *Table) volumes() string { return filepath.Join(t.home, "mounts", "volumes") }
func (t *Table) stages() string  { return filepath.Join(t.home, "mounts", "stages") }

// VolumeDir returns where MountVolume mounts the volume with this id.
func (t *Table) VolumeDir(id string) string { return filepath.Join(t.volumes(), id) }

// Resolve returns the real path of dir, which need not exist.
func (t *Table) Resolve(ctx context.Context, dir string) (string, error) {
	exposed, err := t.help(ctx, request{Job: jobResolve, Plan: Plan{Dir: dir}})
	return exposed.Dir, err
}

// CheckDir returns the real path of dir, which need not exist, if a sandbox can
// be exposed there. It changes nothing, except to clear a dead Loam mount.
func (t *Table) CheckDir(ctx context.Context, dir string) (string, error) {
	exposed, err := t.help(ctx, request{Job: jobCheck, Plan: Plan{Dir: dir}})
	return exposed.Dir, err
}

// Expose makes a sandbox's routes appear in one directory, or fails and leaves
// nothing behind. Its volumes must be served already.
func (t *Table) Expose(ctx context.Context, plan Plan) (Exposed, error) {
	return t.help(ctx, request{Job: jobExpose, Plan: plan})
}

// ExposeAt shows an exposed sandbox at plan.Dir as well.
func (t *Table) ExposeAt(ctx context.Context, plan Plan) (Exposed, error) {
	plan.Secrets = nil
	return t.help(ctx, request{Job: jobExposeAt, Plan: plan})
}

// SupplySecrets adds secrets to an exposed sandbox, in place of those with the same names.
func (t *Table) SupplySecrets(ctx context.Context, id string, uid, gid uint32, secrets map[string][]byte) error {
	if len(secrets) == 0 {
		return nil
	}
	_, err := t.help(ctx, request{Job: jobSecrets, Plan: Plan{ID: id, UID: uid, GID: gid, Secrets: secrets}})
	return err
}

// Withdraw undoes Expose and ExposeAt: its directories are left empty, and scratch files and secrets are gone.
func (t *Table) Withdraw(ctx context.Context, id string) error {
	_, err := t.help(ctx, request{Job: jobClear, Stages: []string{id}})
	return err
}

// UnmountVolumes takes volumes out of the host's mount table. Whoever still has
// one open or bound keeps it until its connection is aborted.
func (t *Table) UnmountVolumes(ctx context.Context, ids ...string) error {
	if len(ids) == 0 {
		return nil
	}
	_, err := t.help(ctx, request{Job: jobClear, Volumes: ids})
	return err
}

// Sweep clears every sandbox and volume of the home but the given ones: what a
// killed daemon left dead, and what a killed worker left half made.
func (t *Table) Sweep(ctx context.Context, keepMounts, keepVolumes []string) error {
	stages, err := namesExcept(t.stages(), keepMounts)
	if err != nil {
		return err
	}
	volumes, err := namesExcept(t.volumes(), keepVolumes)
	if err != nil || len(stages)+len(volumes) == 0 {
		return err
	}
	_, err = t.help(ctx, request{Job: jobSweep, Stages: stages, Volumes: volumes})
	return err
}

func privileged() bool { return os.Geteuid() == 0 }

// within reports whether the clean path name is dir or lies below it.
func within(name, dir string) bool {
	return name == dir || strings.HasPrefix(name, strings.TrimSuffix(path.Clean(dir), "/")+"/")
}

// Points returns where Loam, of whichever home, has something mounted.
func Points() ([]string, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return !isOurs(m.FSType, m.Source), false })
	points := make([]string, len(mounts))
	for i, m := range mounts {
		points[i] = m.Mountpoint
	}
	return points, err
}
