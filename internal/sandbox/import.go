package sandbox

import (
	"cmp"
	"context"
	"io"
	"maps"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/archive"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/fill"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const reasonImport = "import"

// An importer unpacks into drafts of the live volumes, so that writers wait only for the switch.
type importer struct {
	st     *state
	routes policy.Routes
	top    string
	drafts map[string]*importDraft // By route path.
	result client.Imported
}

type importDraft struct {
	*fill.Filler
	draft      *snapshot.Draft
	live       *store.Volume
	base, next store.State
}

// Import unpacks a tar stream into a directory of a live state: all of it, or none.
func (m *Manager) Import(ctx context.Context, tenant string, r ref.Ref, dir string, tar io.Reader, limits Limits) (client.Imported, error) {
	st, err := m.openSource(tenant, r)
	if err != nil {
		return client.Imported{}, err
	}
	defer st.close()
	if done, found, err := snapshot.Recall[client.Imported](limits.Once, st.history); found || err != nil {
		return done, err
	}
	im := &importer{st: st, routes: st.settings.routes(), top: path.Clean(st.absolute(dir)), drafts: map[string]*importDraft{}}
	defer im.discard()
	if err := im.begin(dir); err != nil {
		return client.Imported{}, err
	}
	ctx, done := m.interruptible(ctx)
	defer done()
	err = archive.FromTar(tar)(func(e *archive.Entry) error {
		if ctx.Err() != nil {
			return fault.Unreachable.Errorf("the import was interrupted, and changed nothing; try again")
		}
		return e.Failed(im.add(e))
	})
	if err != nil {
		return client.Imported{}, err
	}
	return im.commit(limits)
}

func (im *importer) begin(dir string) error {
	switch st := im.st; {
	case st.snapshot != nil:
		return fault.Usage.Errorf("a snapshot cannot change; leave out the @ to import into the live state")
	case dir == "" && st.ref.Kind == ref.Sandbox:
		return fault.Usage.Errorf("the directory to import into is missing; write REF:PATH, such as %s:%s", st.ref, policy.Workspace)
	case len(dir) > maxPath || strings.ContainsRune(dir, 0):
		return fault.Usage.Errorf("invalid path %.100q; give at most %d bytes with no NUL", dir, maxPath)
	case im.leadsToRoutes(im.top):
		return nil
	}
	d, _, inside, err := im.locate(im.top)
	if err != nil {
		return err
	}
	return d.Begin(inside)
}

// leadsToRoutes reports whether a directory is in no route, and has some below it.
func (im *importer) leadsToRoutes(name string) bool {
	_, _, routed := im.routes.Find(name)
	return !routed && len(routeChildren(im.routes, name)) > 0
}

func (im *importer) add(e *archive.Entry) error {
	im.result.Entries, im.result.Bytes = im.result.Entries+1, im.result.Bytes+e.Size
	name := path.Join(im.top, e.Name)
	if r, ok := routeAt(im.routes, name); e.IsDir() && (ok && !isStored(r) || im.leadsToRoutes(name)) {
		return nil // A mount makes these directories.
	}
	d, r, inside, err := im.locate(name)
	if err != nil {
		return err
	}
	if e.Name == archive.Top && e.IsDir() {
		// An archive of a private directory must not close a sandbox's workspace.
		if _, err := d.live.Resolve(inside, false); err == nil {
			return nil
		}
	}
	if !e.IsDir() && d.keeps(r, inside) {
		im.result.Kept = append(im.result.Kept, name)
	}
	if e.LinkTo == "" {
		return d.Add(inside, e)
	}
	other, first, _ := im.routes.Find(path.Join(im.top, e.LinkTo))
	if other.Path != r.Path {
		return fault.Usage.Errorf("it is a hard link to %.300q, in another route; make it a file of its own", e.LinkTo)
	}
	return d.Link(inside, first)
}

// keeps reports whether a path is an excluded file of the live volume, which no rewrite replaces.
func (d *importDraft) keeps(r policy.Route, inside string) bool {
	if checkExcluded(r, inside) == nil {
		return false
	}
	_, err := d.live.Resolve(inside, false)
	return err == nil
}

// locate returns the draft that a path belongs in.
func (im *importer) locate(name string) (d *importDraft, r policy.Route, inside string, err error) {
	r, inside, routed := im.routes.Find(name)
	switch d = im.drafts[r.Path]; {
	case !routed:
		err = fault.Usage.Errorf("%.300q is in no route of %q; \"loam ls %s\" shows the routes", name, im.st.ref, im.st.ref)
	case !isStored(r):
		err = fault.Refused.Errorf("Loam does not store the files of the %s route %q; write them through a mount", r.Backend, r.Path)
	case d == nil:
		d, err = im.start(r)
	}
	return d, r, inside, err
}

func (im *importer) start(r policy.Route) (*importDraft, error) {
	st, library := im.st, im.st.manager.library
	if !isOwn(r) {
		if err := st.checkSharedRewrite(r, Limits{}); err != nil {
			return nil, err
		}
	}
	p, err := st.place(r)
	if err != nil {
		return nil, err
	}
	d := &importDraft{live: p.open(library)}
	if d.base, err = p.freeze(); err == nil {
		d.base, err = st.clean(d.base)
	}
	if err != nil {
		return nil, err
	}
	if d.draft, err = library.Draft(st.tenant, p.history.Info().User, map[string]store.State{rootPath: d.base}); err != nil {
		return nil, err
	}
	volume := d.draft.Volume(rootPath)
	d.Filler, im.drafts[r.Path] = fill.New(volume), d
	// The rewrite checks the quota too, but an archive must not fill the disk before that.
	bytes, inodes := d.live.Room()
	usedBytes, usedInodes := volume.Usage()
	return d, volume.Configure(store.Rules{MaxBytes: quotaOf(usedBytes, bytes), MaxInodes: quotaOf(usedInodes, inodes), Exclude: r.Exclude})
}

func quotaOf(used, room int64) int64 {
	if room > math.MaxInt64-used {
		return 0
	}
	return max(used+room, 1)
}

func (im *importer) commit(limits Limits) (client.Imported, error) {
	var routes []string
	for _, route := range slices.Sorted(maps.Keys(im.drafts)) {
		d := im.drafts[route]
		if !d.Changed() {
			continue
		}
		if err := d.Finish(); err != nil {
			return client.Imported{}, err
		}
		states, err := d.draft.Finish()
		if err != nil {
			return client.Imported{}, err
		}
		d.next, routes, im.result.Changed = states[rootPath], append(routes, route), im.result.Changed+d.Changes()
	}
	done, err := im.st.rewrite(snapshot.Rewrite{
		Reason: reasonImport, Routes: routes,
		Edit: func(edit *snapshot.Edit) (err error) {
			for _, route := range routes {
				err = cmp.Or(err, im.drafts[route].apply(edit, route))
			}
			return err
		},
		Outcome: func(done snapshot.Rewritten) any {
			return im.describe(im.st.receiptOfRewrite(done), noted(im.result.Kept))
		},
	}, limits)
	if err != nil {
		return client.Imported{}, err
	}
	return im.describe(im.st.describeRewrite(done), im.result.Kept), nil
}

// apply keeps whatever was written to the live volume while the archive arrived.
func (d *importDraft) apply(edit *snapshot.Edit, route string) error {
	if edit.Live(route).Root.Name == d.base.Root.Name {
		return edit.Set(route, d.next)
	}
	draft, err := edit.Draft(route)
	if err != nil {
		return err
	}
	return d.Replay(draft, d.next)
}

func (im *importer) describe(rewritten client.Restored, kept []string) client.Imported {
	result := im.result
	result.Restored, result.Kept, result.RawKept = rewritten, orEmpty(kept), rawList(kept)
	return result
}

func (im *importer) discard() {
	for _, d := range im.drafts {
		d.draft.Discard()
	}
}
