package merge

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/store"
)

// applier carries a plan out.
type applier struct {
	*Plan
	draft store.Draft
	from  map[Side]*store.Copier
	// now is the time of every file that is written, so that build tools see it as newer than their outputs.
	now store.Time
	// made has what became of the source's files that have several names.
	made map[store.Ino]madeFile
	// followed has the target's files that followEdit is done with.
	followed map[store.Ino]bool
}

type madeFile struct {
	ino  store.Ino
	step *step
}

// Apply carries out a plan in which no conflict stands, on a draft that started as the
// target. Source is the state behind the plan's view, as the draft's owner may hold it.
func (p *Plan) Apply(draft store.Draft, source, target store.State) error {
	a := applier{
		Plan: p, draft: draft, now: store.TimeOf(time.Now()), made: map[store.Ino]madeFile{}, followed: map[store.Ino]bool{},
		from: map[Side]*store.Copier{Source: draft.CopierFrom(source), Target: draft.CopierFrom(target)},
	}
	names := slices.Sorted(maps.Keys(p.steps))
	for _, name := range slices.Backward(names) {
		if s := p.steps[name]; !s.source.Exists() {
			if err := a.remove(name, s); err != nil {
				return err
			}
		}
	}
	// New names come last, so that a new hard link finds its file merged.
	for _, isNew := range []bool{false, true} {
		for _, name := range names {
			if s := p.steps[name]; s.source.Exists() && isNew != s.target.Exists() {
				if err := a.put(name, s); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// remove leaves a directory in which the target has something new.
func (a *applier) remove(name string, s *step) error {
	existing, err := a.draft.Lstat(name)
	if err != nil || s.action == take && existing.IsDir() && existing.Size > 0 {
		return err
	}
	return a.draft.RemoveAll(name)
}

func (a *applier) put(name string, s *step) error {
	if err := a.makeDirectory(parent(name)); err != nil {
		return err
	}
	switch {
	case s.action == mirror:
		return a.from[Source].Mirror(name, name)
	case !s.source.IsDir():
		return a.putFile(name, s)
	case !s.target.IsDir():
		return a.makeDirectory(name)
	case s.action == take:
		s = &step{versions: s.versions, xattrs: Source, mode: s.source.Mode, uid: s.source.UID, gid: s.source.GID}
	}
	return a.setAttributes(s.target.Ino, s, Target)
}

// makeDirectory gives the draft those of the source's directories that it lacks, down to a path.
func (a *applier) makeDirectory(name string) error {
	var missing []string
	for ; ; name = parent(name) {
		existing, err := a.draft.Lstat(name)
		if err != nil {
			return err
		}
		if existing.IsDir() {
			break
		}
		missing = append(missing, name)
	}
	for _, name := range slices.Backward(missing) {
		dir, err := a.source.Lstat(name)
		if err == nil {
			_, err = a.from[Source].Copy(name, dir)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a *applier) putFile(name string, s *step) error {
	ino, err := a.findLinked(s)
	switch {
	case err != nil:
	case ino != 0:
		err = a.link(ino, name)
	default:
		ino, err = a.makeFile(name, s)
	}
	if err != nil {
		return err
	}
	if _, known := a.made[s.source.Ino]; !known && s.source.Links > 1 {
		a.made[s.source.Ino] = madeFile{ino, s}
	}
	return a.followEdit(ino, s)
}

func (a *applier) makeFile(name string, s *step) (ino store.Ino, err error) {
	side, like := Target, s.target
	if s.action == take || s.content == Source {
		side, like = Source, s.source
	}
	if s.content == Target && !s.moved {
		return s.target.Ino, a.setAttributes(s.target.Ino, s, Target)
	}
	if s.content == Target && min(s.source.Links, s.target.Links) > 1 {
		// One name has moved, and stays a link of those that are left.
		if left, err := a.draft.Paths(s.target.Ino); err != nil {
			return 0, err
		} else if len(left) > 0 {
			return s.target.Ino, cmp.Or(a.link(s.target.Ino, name), a.setAttributes(s.target.Ino, s, Target))
		}
	}
	like.Mtime, like.Ctime = a.now, a.now
	if ino, err = a.from[side].Copy(name, like); err != nil || s.action == take {
		return ino, err
	}
	if s.content == "" {
		if err := a.writeMerged(name, ino, s); err != nil {
			return ino, err
		}
	}
	return ino, a.setAttributes(ino, s, side)
}

func (a *applier) writeMerged(name string, ino store.Ino, s *step) error {
	const block = 1 << 20
	text, _, _, err := a.mergeText(name, s.versions)
	if err == nil {
		err = a.draft.SetAttr(store.Request{}, ino, store.SetSize, store.Attr{})
	}
	for at := 0; err == nil && at < len(text); at += block {
		err = a.draft.Write(store.Request{}, ino, int64(at), []byte(text[at:min(at+block, len(text))]), 0)
	}
	if err != nil {
		return err
	}
	return a.draft.SetAttr(store.Request{}, ino, store.SetMtime, store.Attr{Mtime: a.now})
}

// setAttributes finishes an inode that has one side's extended attributes.
func (a *applier) setAttributes(ino store.Ino, s *step, has Side) error {
	err := a.draft.SetAttr(store.Request{}, ino, store.SetMode|store.SetUID|store.SetGID, store.Attr{Mode: s.mode, UID: s.uid, GID: s.gid})
	if err != nil || s.xattrs == has {
		return err
	}
	if s.xattrs == Source {
		return a.from[Source].CopyXattrs(ino, s.source)
	}
	return a.from[Target].CopyXattrs(ino, s.target)
}

// findLinked returns the inode of the draft that a name is a hard link of in the source, if there is one.
func (a *applier) findLinked(s *step) (store.Ino, error) {
	if s.source.Links < 2 {
		return 0, nil
	}
	if first, ok := a.made[s.source.Ino]; ok {
		if !s.target.Exists() || s.target.Ino == first.step.target.Ino || s.action == take && first.step.action == take {
			return first.ino, nil
		}
		return 0, nil
	}
	if s.action != take {
		return 0, nil
	}
	// The source may only have given one more name to a file that the target has too.
	names, err := a.source.Paths(s.source.Ino)
	for i := 0; err == nil && i < len(names); i++ {
		var base, twin store.Attr
		if base, err = a.base.Lstat(names[i]); err != nil || base.Birth != s.source.Birth || a.steps[names[i]] != nil {
			continue
		}
		var edited bool
		if edited, err = diff.Compare(a.base, a.source).Differs(store.Pair{Before: base, After: s.source}); err != nil || edited {
			break
		}
		if twin, err = a.draft.Lstat(names[i]); twin.Birth == base.Birth {
			return twin.Ino, err
		}
	}
	return 0, err
}

// followEdit lets the hard links that the target made to a file see what the source wrote into it.
func (a *applier) followEdit(ino store.Ino, s *step) error {
	if !isFile(s.target) || s.target.Links < 2 || s.source.Birth != s.base.Birth || s.target.Ino == ino || a.followed[s.target.Ino] {
		return nil
	}
	a.followed[s.target.Ino] = true
	names, err := a.draft.Paths(s.target.Ino)
	for i := 0; err == nil && i < len(names); i++ {
		if added := a.ours[names[i]]; added.Path != "" && !added.Before.Exists() && a.steps[names[i]] == nil {
			err = a.link(ino, names[i])
		}
	}
	return err
}

func (a *applier) link(ino store.Ino, name string) error {
	existing, err := a.draft.Lstat(name)
	if err != nil || existing.Ino == ino {
		return err
	}
	dir, err := a.draft.Lstat(parent(name))
	if err == nil {
		err = a.draft.RemoveAll(name)
	}
	if err != nil {
		return err
	}
	return a.draft.Link(store.Request{}, ino, store.Place{Dir: dir.Ino, Name: path.Base(name)})
}
