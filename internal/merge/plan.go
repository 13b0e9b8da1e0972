// Package merge merges two states of a volume by path, three ways. It first makes
// a plan, which changes nothing, and then applies that to a draft of the target.
// Its cost follows what the two sides changed.
package merge

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/store"
)

// Side is one of the two states that are merged.
type Side string

// The sides. The zero Side is neither.
const (
	Source Side = "source"
	Target Side = "target"
)

// Options say what to merge, and how to settle conflicts.
type Options struct {
	// Scope selects among the source's changes.
	Scope diff.Scope
	// Units has name patterns of directories that merge as a whole, beside the built-in ones.
	Units []string
	// Prefer settles conflicts for one side: in text, only the lines that conflict.
	Prefer Side
	// Markers settles conflicts in text by keeping both sides, and comes before Prefer.
	Markers bool
	// KeepAdded has the extensions of files in which lines that both sides added at one place are no conflict.
	KeepAdded []string
}

// Reason is the kind of a conflict.
type Reason string

// The reasons.
const (
	textConflict      Reason = "text"       // the same or neighbouring lines changed
	contentConflict   Reason = "content"    // what is not text changed on both sides
	deleteConflict    Reason = "deleted"    // one side changed or renamed what the other deleted
	renameConflict    Reason = "renamed"    // to two places
	typeConflict      Reason = "type"       // such as a file against a directory
	attributeConflict Reason = "attributes" // mode, owner or extended attributes
	unitConflict      Reason = "unit"
)

// Conflict is a path that the two sides changed in ways that do not combine.
type Conflict struct {
	Path   string
	Reason Reason
	// SettledBy is a Side, "markers", or empty if it stands.
	SettledBy string
}

// Change is what a plan does to one file or unit of the target.
type Change struct {
	Path string
	Kind diff.Kind
}

// Plan is a merge that is worked out and not yet applied.
type Plan struct {
	Conflicts []Conflict
	// Partial says that the scope's patterns or paths left out a change of the source.
	Partial bool

	options              Options
	base, source, target *store.Volume
	theirs, ours         changes // of the source and of the target
	across               *diff.Trees
	steps                map[string]*step
}

// change is a path that one side changed.
type change struct {
	store.Pair
	// unit is the directory or the database that it merges with as a whole, if any.
	unit string
}

type changes map[string]change

// New plans the merge of what a source changed since a base into a target. All three are views.
func New(base, source, target *store.Volume, options Options) (*Plan, error) {
	p := &Plan{
		options: options, base: base, source: source, target: target,
		theirs: changes{}, ours: changes{}, across: diff.Compare(target, source), steps: map[string]*step{},
	}
	theirs, ours := diff.Compare(base, source), diff.Compare(base, target)
	if err := p.collectTheirs(theirs); err != nil || len(p.theirs) == 0 {
		return p, err
	}
	if err := ours.Walk("", func(pair store.Pair) (bool, error) { return p.collect(ours, p.ours, pair) }); err != nil {
		return nil, err
	}
	for _, stage := range []func() error{p.resolveUnits, func() error { return p.resolveRenames(theirs, ours) }, p.resolveClashes, p.resolveRest} {
		if err := stage(); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(p.Conflicts, func(a, b Conflict) int { return strings.Compare(a.Path, b.Path) })
	p.Conflicts = slices.CompactFunc(p.Conflicts, func(a, b Conflict) bool {
		return a.Path == b.Path && (a.SettledBy == "") == (b.SettledBy == "")
	})
	return p, nil
}

// collect notes a path if it changed, and says whether to look below it.
func (p *Plan) collect(trees *diff.Trees, into changes, pair store.Pair) (bool, error) {
	if p.options.Scope.Hides(pair.Path) {
		return false, nil
	}
	c, differs := change{Pair: pair}, trees.Differs
	if p.isUnit(pair) {
		c.unit, differs = pair.Path, func(pair store.Pair) (bool, error) { return unitChanged(trees, pair) }
	}
	changed, err := differs(pair)
	if changed {
		into[pair.Path] = c
	}
	return c.unit == "", err
}

func (p *Plan) collectTheirs(trees *diff.Trees) error {
	scope, filter := p.options.Scope, trees.Filter(p.options.Scope)
	if err := p.checkTops(); err != nil {
		return err
	}
	// The walk covers the whole volume, since only a merge that leaves nothing out may count as done.
	return trees.Walk("", func(pair store.Pair) (bool, error) {
		named, err := p.asDatabase(pair)
		if err != nil || scope.Hides(pair.Path) {
			return false, err
		}
		skip := !slices.ContainsFunc(scope.Tops, func(top string) bool { return isWithin(named.Path, top) })
		if skip && slices.ContainsFunc(scope.Tops, func(top string) bool { return isWithin(top, pair.Path) }) {
			differs, err := trees.Differs(pair)
			p.Partial = p.Partial || differs && pair.Before.Exists()
			return true, err
		}
		if !skip {
			if skip, err = filter.Skips(named); err != nil {
				return false, err
			}
		}
		if !skip {
			return p.collect(trees, p.theirs, pair)
		}
		if !p.Partial && p.isUnit(pair) {
			p.Partial, err = unitChanged(trees, pair)
		} else if !p.Partial {
			p.Partial, err = trees.AnyChange(pair.Path)
		}
		return false, err
	})
}

// isWithin reports whether a path is dir or lies below it.
func isWithin(name, dir string) bool {
	rest, ok := strings.CutPrefix(name, dir)
	return ok && (dir == "" || rest == "" || rest[0] == '/')
}

// parent returns "" at the top.
func parent(name string) string { return name[:max(0, strings.LastIndexByte(name, '/'))] }

func isFile(a store.Attr) bool { return a.Exists() && !a.IsDir() }

// conflict notes one, and returns the side that wins it, if any.
func (p *Plan) conflict(name string, reason Reason) Side {
	p.Conflicts = append(p.Conflicts, Conflict{name, reason, string(p.options.Prefer)})
	return p.options.Prefer
}

// resolveClashes finds where one side put a file, and the other a directory or something in one.
func (p *Plan) resolveClashes() error {
	clashes := map[string]bool{}
	for _, sides := range [][2]changes{{p.theirs, p.ours}, {p.ours, p.theirs}} {
		for name, c := range sides[0] {
			if !c.After.IsDir() {
				name = parent(name)
			}
			for ; c.After.Exists() && name != ""; name = parent(name) {
				if isFile(sides[1][name].After) {
					clashes[name] = true
				}
			}
		}
	}
	// A unit or a renamed file that was settled already may lie there too.
	for name, s := range p.steps {
		for name = parent(name); s.source.Exists() && name != ""; name = parent(name) {
			if isFile(p.ours[name].After) {
				clashes[name] = true
			}
		}
	}
	clashed := func(name string) bool {
		for name != "" && !clashes[name] {
			name = parent(name)
		}
		return name != ""
	}
	maps.DeleteFunc(p.theirs, func(name string, _ change) bool { return clashed(name) })
	maps.DeleteFunc(p.steps, func(name string, _ *step) bool { return clashed(name) })
	for name := range clashes {
		if p.conflict(name, typeConflict) == Source {
			if err := p.mirror(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *Plan) resolveRest() error {
	for name, theirs := range p.theirs {
		target, err := p.target.Lstat(name)
		if err != nil {
			return err
		}
		v := versions{theirs.Before, theirs.After, target}
		if _, contested := p.ours[name]; !contested {
			p.take(name, v)
		} else if err := p.combine(name, v); err != nil {
			return err
		}
	}
	return nil
}

// Changes returns what applying the plan would do to files and units, by path.
func (p *Plan) Changes() (list []Change) {
	for name, s := range p.steps {
		switch {
		case s.action != mirror && s.source.IsDir() != s.target.IsDir() && !isFile(s.source) && !isFile(s.target):
			// A directory comes and goes with its files.
		case !s.source.Exists():
			list = append(list, Change{name, diff.Deleted})
		case !s.target.Exists() || s.moved:
			list = append(list, Change{name, diff.Added})
		default:
			list = append(list, Change{name, diff.Modified})
		}
	}
	slices.SortFunc(list, func(a, b Change) int { return cmp.Compare(a.Path, b.Path) })
	return list
}

// Empty reports whether there is nothing to apply.
func (p *Plan) Empty() bool { return len(p.steps) == 0 }
