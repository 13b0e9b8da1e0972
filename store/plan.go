package store

import (
	"slices"

	"github.com/loamfs/loam/cas"
)

// plan edits a live state into a target's likeness, path by path. A changed file
// gets another inode and the old one becomes an orphan, because the kernel cannot
// be made to drop the pages of a file that is mapped or being written.
type plan struct {
	Draft
	*Delta
	live, target *view
	kernel       Kernel
	reserved     Ino // the file that no process could write to, if any

	// waiting has the directories still to visit. A tree can be too deep to recurse into.
	waiting []directories
	// files has the names at which either tree has a file, to be settled after the walk.
	files []pairing
	// becomes maps a changed file of the target to its inode in the result.
	becomes map[Ino]Ino
	// kept and orphaned say what has become of each changed live file.
	kept, orphaned map[Ino]bool

	invalidation Invalidation
	stillOpen    []string
}

// directories is one directory of the result, and what the two trees have at its path. Either may have none.
type directories struct{ into, live, target Ino }

// pairing is what the two trees have at one name of the result.
type pairing struct {
	at           Place
	live, target child
	// visible says that the directory existed before, so the kernel may have the name cached.
	visible bool
}

func (s *Store) newPlan(out *cas.Writer, live, target State, kernel Kernel) (*plan, error) {
	d, err := s.Draft(out, live)
	delta := &Delta{before: s.viewOf(live), after: s.viewOf(target)}
	return &plan{
		Draft: d, Delta: delta, live: delta.before, target: delta.after, kernel: kernel,
		becomes: map[Ino]Ino{}, orphaned: map[Ino]bool{}, kept: map[Ino]bool{},
	}, err
}

func (p *plan) run() (State, error) {
	for _, step := range []func() error{p.markChanges, p.walk, p.keepFiles, p.settleFiles} {
		if err := step(); err != nil {
			return State{}, err
		}
	}
	slices.Sort(p.stillOpen)
	slices.Sort(p.invalidation.Listings)
	p.invalidation.Listings = slices.Compact(p.invalidation.Listings)
	return p.Finish()
}

func (p *plan) walk() error {
	for p.waiting = []directories{{Root, Root, Root}}; len(p.waiting) > 0; p.waiting = p.waiting[1:] {
		if err := p.directory(p.waiting[0]); err != nil {
			return err
		}
	}
	return nil
}

func (p *plan) directory(d directories) error {
	into, live, target := d.into, d.live, d.target
	names, err := p.namesToVisit(live, target)
	if err != nil {
		return err
	}
	if live != 0 && len(names) > 0 {
		p.invalidation.Directories = append(p.invalidation.Directories, live)
	}
	if live != 0 && (live != target || p.changed[live]) {
		p.invalidation.Listings = append(p.invalidation.Listings, live)
		if target == 0 {
			err = p.orphan(live)
		} else {
			err = p.adopt(live, target)
		}
	}
	for i := 0; err == nil && i < len(names); i++ {
		pair := pairing{at: Place{into, names[i]}, visible: live != 0}
		if pair.live, err = p.live.child(Place{live, names[i]}); err != nil {
			break
		}
		if pair.target, err = p.target.child(Place{target, names[i]}); err == nil {
			err = p.visit(pair)
		}
	}
	return err
}

func (p *plan) visit(pair pairing) error {
	live, target := pair.live, pair.target
	if live.isDir() && target.isDir() {
		p.waiting = append(p.waiting, directories{live.ino, live.ino, target.ino})
		return nil
	}
	if live.isDir() {
		if err := p.rebind(pair, child{}); err != nil {
			return err
		}
		p.waiting = append(p.waiting, directories{live.ino, live.ino, 0})
		pair.live, pair.visible = child{}, false
	}
	if !target.isDir() {
		p.files = append(p.files, pair)
		return nil
	}
	ino, err := p.copy(target.ino)
	if err == nil {
		err = p.rebind(pair, child{ino, target.fileType})
	}
	if err != nil {
		return err
	}
	if pair.live.exists() {
		p.files = append(p.files, pair)
	}
	p.waiting = append(p.waiting, directories{ino, 0, target.ino})
	return nil
}

// rebind points a name at another inode, or at none.
func (p *plan) rebind(pair pairing, to child) error {
	if pair.visible {
		p.invalidation.Listings = append(p.invalidation.Listings, pair.at.Dir)
	}
	switch {
	case !pair.visible:
	case !pair.live.exists() && to.isDir():
		p.invalidation.NewDirectories = append(p.invalidation.NewDirectories, pair.at)
	default:
		p.invalidation.Names = append(p.invalidation.Names, pair.at)
	}
	return p.edit(func(t *tx) error {
		if pair.live.exists() {
			t.dropName(pair.at, pair.live)
		}
		if to.exists() {
			t.addName(pair.at, to)
		}
		return nil
	})
}

// keepFiles lets a live file stand for a changed one of the target that has the
// same content: best one at the same path, else the same inode under another name.
func (p *plan) keepFiles() error {
	for _, candidate := range []func(pairing) Ino{
		func(pair pairing) Ino { return pair.live.ino },
		func(pair pairing) Ino { return pair.target.ino },
	} {
		for _, pair := range p.files {
			live, target := candidate(pair), pair.target.ino
			if pair.target.isDir() || !p.changed[live] || !p.changed[target] || p.kept[live] || p.becomes[target] != 0 {
				continue
			}
			same, err := sameContent(p.live, live, p.target, target)
			if err == nil && same {
				p.kept[live], p.becomes[target] = true, live
				p.invalidation.Attributes = append(p.invalidation.Attributes, live)
				err = p.adopt(live, target)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *plan) settleFiles() error {
	for _, pair := range p.files {
		if err := p.retire(pair); err != nil {
			return err
		}
		if pair.target.isDir() {
			continue // The walk has bound the name.
		}
		to := pair.target
		if p.changed[to.ino] {
			if p.becomes[to.ino] == 0 {
				ino, err := p.copy(to.ino)
				if p.becomes[to.ino] = ino; err != nil {
					return err
				}
			}
			to.ino = p.becomes[to.ino]
		}
		if to != pair.live {
			if err := p.rebind(pair, to); err != nil {
				return err
			}
		}
	}
	return nil
}

// retire orphans the live file at a name, unless it goes on in the result.
func (p *plan) retire(pair pairing) error {
	ino := pair.live.ino
	if !p.changed[ino] || p.kept[ino] {
		return nil
	}
	if p.kernel.IsOpen(ino) {
		path, err := p.live.path(pair.at)
		if err != nil {
			return err
		}
		p.stillOpen = append(p.stillOpen, path)
	}
	if p.orphaned[ino] {
		return nil
	}
	p.orphaned[ino] = true
	p.invalidation.Attributes = append(p.invalidation.Attributes, ino)
	return p.orphan(ino)
}

// orphan keeps an inode for the kernel's sake. The plan cannot free it, since lookups go on meanwhile.
func (p *plan) orphan(ino Ino) error {
	return p.edit(func(t *tx) error {
		a, err := t.attr(ino)
		if a.Links = 0; a.IsDir() {
			a.Size = 0
		}
		if ino == p.reserved {
			t.addOrphan(ino, superseded)
		} else {
			t.addOrphan(ino, "")
		}
		t.putAttr(&a)
		return err
	})
}

func (p *plan) adopt(live, target Ino) error {
	a, err := p.target.attr(target)
	if err != nil {
		return err
	}
	return p.edit(func(t *tx) error { return t.adoptAttrs(live, p.target, a) })
}

// copy brings an inode of the target over. It keeps its number if that is free,
// so that the trees converge and tools that remember numbers see no change.
func (p *plan) copy(target Ino) (Ino, error) {
	source, err := p.target.attr(target)
	if err != nil {
		return 0, err
	}
	_, taken, err := p.live.get(prefixKey(target, kindAttr))
	if err != nil {
		return 0, err
	}
	return p.importInode(p.target, &source, func(t *tx) error {
		a := source
		if taken {
			a.Ino = t.newIno()
		}
		return t.copyInode(p.target, target, &a)
	})
}
