package merge

import (
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

const (
	gitDir       = ".git"
	sqliteHeader = "SQLite format 3\x00"
)

var (
	builtInUnits = []string{gitDir, "node_modules", ".venv"}
	// sidecars are the endings of the files that belong to an SQLite database.
	sidecars = []string{"-wal", "-shm", "-journal"}
)

func (p *Plan) isUnitName(name string) bool {
	return slices.Contains(builtInUnits, name) || slices.ContainsFunc(p.options.Units, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // The policy's reader has checked it.
		return matched
	})
}

func (p *Plan) isUnit(pair store.Pair) bool {
	return pair.Path != "" && (pair.Before.IsDir() || pair.After.IsDir()) && p.isUnitName(path.Base(pair.Path))
}

// checkTops refuses a path that would take a unit apart.
func (p *Plan) checkTops() error {
	scope := p.options.Scope
	for _, top := range scope.Tops {
		unit, err := p.asDatabase(store.Pair{Path: top})
		for dir := parent(top); dir != ""; dir = parent(dir) {
			if p.isUnitName(path.Base(dir)) {
				unit.Path = dir
			}
		}
		if err != nil {
			return err
		}
		if unit.Path != top && !slices.Contains(scope.Tops, unit.Path) {
			return fault.Usage.Errorf("%q merges only as a part of %q; name that instead", path.Join(scope.Root, top), path.Join(scope.Root, unit.Path))
		}
	}
	return nil
}

func unitChanged(trees *diff.Trees, pair store.Pair) (bool, error) {
	if path.Base(pair.Path) == gitDir && pair.Before.IsDir() && pair.After.IsDir() {
		return refMoved(trees, pair.Path)
	}
	return trees.AnyChange(pair.Path)
}

// databaseOf returns the name of the database that a file would belong to.
func databaseOf(name string) string {
	for _, ending := range sidecars {
		if database, ok := strings.CutSuffix(name, ending); ok {
			return database
		}
	}
	return name
}

func (p *Plan) isDatabase(name string) (bool, error) {
	for _, v := range []*store.Volume{p.source, p.target, p.base} {
		a, err := v.Lstat(name)
		var head string
		if err == nil && a.Type() == syscall.S_IFREG {
			head, err = diff.Head(v, a, int64(len(sqliteHeader)))
		}
		if err != nil || head == sqliteHeader {
			return err == nil, err
		}
	}
	return false, nil
}

// asDatabase gives a database's sidecar the database's name, so that a scope takes or leaves them together.
func (p *Plan) asDatabase(pair store.Pair) (store.Pair, error) {
	database := databaseOf(pair.Path)
	if database == pair.Path {
		return pair, nil
	}
	is, err := p.isDatabase(database)
	if is {
		pair.Path = database
	}
	return pair, err
}

// resolveUnits settles the directories and the databases that merge as a whole.
func (p *Plan) resolveUnits() error {
	for _, name := range slices.Sorted(maps.Keys(p.theirs)) {
		theirs, pending := p.theirs[name]
		_, contested := p.ours[name]
		var err error
		switch {
		case !pending:
		case contested && theirs.unit+p.ours[name].unit != "":
			err = p.resolveContested([]string{name})
		case theirs.unit != "":
			delete(p.theirs, name)
			err = p.mirror(name)
		default:
			err = p.resolveDatabase(databaseOf(name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// resolveDatabase need not act unless both sides changed it: one side's changes to its files come together anyway.
func (p *Plan) resolveDatabase(name string) error {
	files := []string{name}
	for _, ending := range sidecars {
		files = append(files, name+ending)
	}
	if !slices.ContainsFunc(files, func(file string) bool { return p.ours[file].Path != "" }) {
		return nil
	}
	if is, err := p.isDatabase(name); !is {
		return err
	}
	return p.resolveContested(files)
}

// resolveContested settles a unit that both sides changed. The first of its paths names it.
func (p *Plan) resolveContested(paths []string) error {
	differ := false
	for _, name := range paths {
		ours := p.ours[name]
		if delete(p.theirs, name); ours.Path != "" {
			ours.unit = paths[0]
			p.ours[name] = ours
		}
		err := p.across.Walk(name, func(pair store.Pair) (_ bool, err error) {
			if !differ {
				differ, err = unitChanged(p.across, pair)
			}
			return false, err
		})
		if err != nil {
			return err
		}
	}
	if !differ || p.conflict(paths[0], unitConflict) != Source {
		return nil
	}
	for _, name := range paths {
		if err := p.mirror(name); err != nil {
			return err
		}
	}
	return nil
}
