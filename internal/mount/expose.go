package mount

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

// part is a route and the directory that really holds it.
type part struct {
	Bind
	nested bool // in another route
}

func (s stage) parts(plan Plan) []part {
	parts := []part{{Bind: Bind{Path: ControlPath, Source: s.control(), ReadOnly: true}}}
	for i, route := range plan.Routes {
		readOnly := route.ReadOnly || route.Kind == Secret
		parts = append(parts, part{Bind: Bind{Path: route.Path, Source: s.source(i, route), ReadOnly: readOnly}})
	}
	slices.SortFunc(parts, func(a, b part) int { return strings.Compare(a.Path, b.Path) })
	for i := range parts {
		parts[i].nested = slices.ContainsFunc(parts[:i], func(outer part) bool { return within(parts[i].Path, outer.Path) })
	}
	return parts
}

// place returns where the part appears in a sandbox's directory on the host.
func (p part) place() string {
	if p.Path == ControlPath {
		return "/" + controlName
	}
	return p.Path
}

func (t *Table) expose(plan Plan) (Exposed, error) {
	s := t.stage(plan.ID)
	for _, route := range plan.Routes {
		if route.Kind != Host {
			continue
		}
		if err := t.checkHostDir(route); err != nil {
			return Exposed{}, err
		}
	}
	if err := os.MkdirAll(t.stages(), 0o700); err != nil {
		return Exposed{}, err
	}
	if err := os.Mkdir(string(s), 0o700); err != nil {
		return Exposed{}, err
	}
	err := s.prepare(plan)
	var exposed Exposed
	if err == nil {
		exposed, err = t.show(plan)
	}
	if err != nil {
		_ = s.clear() // the first error is the one to report, and Sweep takes what remains
	}
	return exposed, err
}

// show assembles a prepared stage's routes in the plan's directory.
func (t *Table) show(plan Plan) (Exposed, error) {
	s := t.stage(plan.ID)
	parts := s.parts(plan)
	if !privileged() && parts[0].Path == "/" {
		return Exposed{}, fault.Refused.Errorf("a volume as the root of a sandbox needs root; run the daemon as root")
	}
	dir, undo := s.root(), func() {}
	if plan.Dir != "" {
		claim, err := t.claimDir(s, plan.Dir)
		if err != nil {
			return Exposed{}, err
		}
		defer claim.lock.Close()
		dir, undo = claim.dir, claim.undo
	} else if err := os.Mkdir(dir, 0o755); err != nil {
		return Exposed{}, err
	}

	assemble := s.bindParts
	if !privileged() {
		assemble = s.linkParts
	}
	if err := assemble(dir, parts); err != nil {
		undo()
		return Exposed{}, err
	}

	exposed := Exposed{Dir: dir, Socket: filepath.Join(s.control(), socketName)}
	for _, p := range parts {
		// The way to a nested route leads through files that the sandbox can
		// replace with links, which a container runtime would follow on the host.
		if !p.nested {
			p.Source = filepath.Join(dir, p.place())
		}
		exposed.Binds = append(exposed.Binds, p.Bind)
	}
	return exposed, nil
}

// bindParts builds the sandbox on a small tmpfs over dir, so that one unmount
// takes all of it away and the directory itself is never written.
func (s stage) bindParts(dir string, parts []part) error {
	var covered unix.Stat_t
	if err := unix.Stat(dir, &covered); err != nil {
		return err
	}
	const flags = unix.MS_NOSUID | unix.MS_NODEV
	options := fmt.Sprintf("size=64k,mode=%o,uid=%d,gid=%d", covered.Mode&0o777, covered.Uid, covered.Gid)
	if err := unix.Mount(s.tag(), dir, "tmpfs", flags, options); err != nil {
		return fmt.Errorf("cannot mount on %q: %w", dir, err)
	}
	for _, p := range parts {
		if err := p.bindIn(dir); err != nil {
			return err
		}
	}
	if parts[0].Path == "/" {
		return nil
	}
	// A file saved beside the routes would be lost without a word.
	return unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_RDONLY|flags, "")
}

func (p part) bindIn(dir string) error {
	attributes := uint64(unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID)
	if p.Path == "/" {
		attributes = unix.MOUNT_ATTR_NODEV
	}
	tree, err := p.clone(unix.AT_RECURSIVE, attributes)
	if err != nil {
		return err
	}
	defer tree.Close()
	root, err := OpenDir(dir) // anew for each part, since a route at "/" covers it
	if err != nil {
		return err
	}
	defer root.Close()
	return Graft(tree, root, p.place())
}

// linkParts stands in for binds where the user may not mount. A nested route
// gets no link, which would have to be stored in the volume around it.
func (s stage) linkParts(dir string, parts []part) error {
	parts = slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return p.nested })
	var places []byte
	for _, p := range parts {
		places = fmt.Appendln(places, p.place())
	}
	if err := os.WriteFile(s.linkList(), places, 0o600); err != nil {
		return err
	}
	for _, p := range parts {
		link := filepath.Join(dir, p.place())
		if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
			return unusable(dir, err)
		}
		if err := os.Symlink(p.Source, link); err != nil {
			return unusable(dir, errors.Unwrap(err))
		}
	}
	return nil
}
