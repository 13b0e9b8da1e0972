package snapshot

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path"
	"slices"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/store"
)

// maxPaths is how many damaged paths a check names in one volume.
const maxPaths = 100

// What a user can do about damage.
const (
	remedyBackup  = "put the file back from a backup"
	remedyRecords = "run \"loam check --repair\"; failing that, " + remedyBackup + ", or remove what it touches"
	remedyJournal = "run \"loam check --repair\", which keeps the changes before the damage and sets the rest aside"
	remedyLost    = "write the same content again, " + remedyBackup + ", or remove what it touches"
	remedyRefile  = "run \"loam check --repair --read-data\""
)

// CheckOptions configure a check.
type CheckOptions struct {
	// ReadData also reads every chunk. Without it, each is only found.
	ReadData bool
	Repair   bool
}

// Checked is the result of a check.
type Checked struct {
	// Problems remain. The store is sound if there is none.
	Problems []Problem
	Touched  []Touched
	// Repairs says what was changed, and what that cost.
	Repairs              []Problem
	Histories, Snapshots int
}

// Problem is what is wrong with one file of the home.
type Problem struct{ File, Detail, Remedy string }

// Part is a part of a history or a ledger.
type Part string

// What damage can touch.
const (
	partFiles    Part = "files"      // of the live state or of a snapshot
	partUnsealed Part = "unsealed"   // recent changes to the volumes at the paths
	partBase     Part = "fork point" // what merges and diffs start from
	partRecords  Part = "records"    // everything
	partFact     Part = "fact"       // a state that a ledger holds
)

// Touched is something that damage has reached.
type Touched struct {
	Part Part
	// Name has only the tenant, if this is a ledger's.
	Name Name
	User string
	// Snapshot is a name, or else an id.
	Snapshot string
	store.Damage
	// Fact is the encoded value, for whoever knows its table.
	Fact []byte
}

// inspection is the state of one pass of Check.
type inspection struct {
	Checked
	library *Library
	ctx     context.Context
	audit   *cas.Audit
	damaged map[cas.Name]*store.Damage
}

// Check verifies the keys, records, journals, index, trees and packs, while all
// other work goes on. Damage is its result, and no error.
func (l *Library) Check(ctx context.Context, options CheckOptions) (Checked, error) {
	end, err := l.beginUpkeep(ctx)
	if err != nil {
		return Checked{}, err
	}
	defer end()
	defer l.Hold()()
	var repairs []Problem
	if options.Repair {
		if repairs, err = l.repair(ctx); err != nil {
			return Checked{}, err
		}
	} else if !l.index.Verify() {
		repairs = append(repairs, Problem{File: l.home.Path("index"), Detail: "it was damaged, and has been rebuilt"})
	}
	in, err := l.inspect(ctx, options.ReadData)
	if err != nil {
		return Checked{}, err
	}
	if refiled := refiledIn(in.audit); options.Repair && len(refiled) > 0 {
		if err := in.audit.Refile(); err != nil {
			return Checked{}, err
		}
		repairs = append(repairs, refiled...)
		in, err = l.inspect(ctx, options.ReadData)
	}
	in.Repairs = repairs
	return in.Checked, err
}

func (l *Library) inspect(ctx context.Context, readData bool) (*inspection, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	in := &inspection{library: l, ctx: ctx, audit: l.blobs.BeginAudit(readData), damaged: map[cas.Name]*store.Damage{}}
	in.audit.Outage = abort
	in.keys()
	_, err := l.survey(ctx, in.holding)
	err = cmp.Or(context.Cause(ctx), err)
	for file, flaw := range in.audit.Flaws {
		if flaw.Lost > 0 {
			in.problem(file, fmt.Errorf("%d of its blobs are needed and lost; the first: %w", flaw.Lost, flaw.Cause), remedyLost)
		}
		if flaw.Misfiled > 0 {
			in.problem(file, fmt.Errorf("%d of its blobs can be read, but not by their entries", flaw.Misfiled), remedyRefile)
		}
	}
	slices.SortStableFunc(in.Problems, func(a, b Problem) int { return cmp.Compare(a.File, b.File) })
	slices.SortStableFunc(in.Touched, func(a, b Touched) int {
		return cmp.Or(cmp.Compare(a.Name.Tenant, b.Name.Tenant), cmp.Compare(a.Name.Kind, b.Name.Kind), cmp.Compare(a.Name.Name, b.Name.Name))
	})
	return in, err
}

func (in *inspection) problem(file string, cause error, remedy string) {
	in.Problems = append(in.Problems, Problem{file, cause.Error(), remedy})
}

// keys reads them as the next start will.
func (in *inspection) keys() {
	known, dir := in.library.ring.All(), in.library.keys
	ring, err := in.library.ring.Reread()
	for i := 0; i < len(known) && err == nil; i++ {
		_, err = ring.Of(known[i].Owner)
	}
	if err != nil {
		in.problem(dir.Path(""), err, "put the keys back from a backup before the daemon next starts")
	}
}

func (in *inspection) holding(held *holding) error {
	owner := Touched{Name: held.name}
	if held.key != nil {
		owner.Name.Tenant, owner.User = held.key.Tenant, held.key.User
	}
	if held.failure != nil {
		if held.book == nil {
			in.problem(in.library.index.Path(held.stream), held.failure, "put the missing file back from a backup")
			return nil
		}
		in.problem(in.library.index.Path(held.stream), held.failure, remedyRecords)
		in.touch(owner, partRecords, store.Damage{})
		return nil
	}
	if held.history != nil {
		if err := in.history(held, owner); err != nil {
			return err
		}
	}
	// A history's facts have been attributed above, and are gone through for whatever else they hold.
	values, err := held.values()
	for i := 0; i < len(values) && err == nil; i++ {
		var roots []cas.Ref
		roots, err = cas.RefsIn(values[i])
		for _, root := range roots {
			if owner.Fact = values[i]; in.root(root) != nil && held.history == nil {
				in.touch(owner, partFact, store.Damage{})
			}
		}
	}
	return cmp.Or(err, in.ctx.Err())
}

func (in *inspection) history(held *holding, owner Touched) error {
	snapshots, err := held.snapshots()
	in.Histories, in.Snapshots = in.Histories+1, in.Snapshots+len(snapshots)
	in.volumes(owner, partFiles, held.head.Info.Volumes)
	for _, route := range slices.Sorted(maps.Keys(held.journals)) {
		named := held.journals[route]
		if named.failure != nil {
			in.problem(in.library.journals.Path(""), named.failure, remedyJournal)
		}
		if named.failure != nil || slices.ContainsFunc(named.chunks, func(chunk cas.Ref) bool { return !in.audit.Sound(chunk) }) {
			in.touch(owner, partUnsealed, store.Damage{Paths: []string{route}})
		}
	}
	if point := held.head.Descent.ForkPoint; point != nil {
		in.volumes(owner, partBase, point.Volumes)
	}
	for _, s := range snapshots {
		owner.Snapshot = cmp.Or(s.Name, string(s.ID))
		in.volumes(owner, partFiles, s.Volumes)
	}
	return err
}

func (in *inspection) volumes(owner Touched, part Part, volumes map[string]store.State) {
	var all store.Damage
	touched := false
	for _, route := range slices.Sorted(maps.Keys(volumes)) {
		if damage := in.root(volumes[route].Root); damage != nil {
			touched, all.More = true, all.More || damage.More
			for _, inside := range damage.Paths {
				all.Paths = append(all.Paths, path.Join(route, inside))
			}
		}
	}
	if touched {
		in.touch(owner, part, all)
	}
}

func (in *inspection) touch(owner Touched, part Part, damage store.Damage) {
	owner.Part, owner.Damage = part, damage
	in.Touched = append(in.Touched, owner)
}

// root returns nil for a tree that is whole.
func (in *inspection) root(root cas.Ref) *store.Damage {
	damage := in.damaged[root.Name]
	if damage == nil {
		if damage = in.library.store.Audit(in.ctx, in.audit, root, maxPaths); damage != nil {
			in.damaged[root.Name] = damage
		}
	}
	return damage
}
