package merge

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/loamfs/loam/internal/diff"
	"github.com/loamfs/loam/internal/lines"
	"github.com/loamfs/loam/store"
)

// maxText is the largest file that merges by line.
const maxText = 32 << 20

// versions is one file in the three states.
type versions struct{ base, source, target store.Attr }

type action int

const (
	take    action = iota // the source's inode, or its absence
	mirror                // all that the source has at and below the path
	combine               // parts of both sides
)

// step is what the plan does at one path of the target.
type step struct {
	action action
	versions
	// moved says that the target has its version at another path.
	moved bool

	// What follows is for combine. Content from neither side is merged text.
	content, xattrs Side
	mode, uid, gid  uint32
}

func (p *Plan) take(name string, v versions) {
	if v.source.Exists() || v.target.Exists() {
		p.steps[name] = &step{action: take, versions: v}
	}
}

func (p *Plan) mirror(name string) (err error) {
	s := &step{action: mirror}
	if s.source, err = p.source.Lstat(name); err == nil {
		s.target, err = p.target.Lstat(name)
	}
	if s.source.Exists() || s.target.Exists() {
		p.steps[name] = s
	}
	return err
}

// combine resolves a path that both sides changed. Neither has a file where the other has a directory.
func (p *Plan) combine(name string, v versions) error {
	replaced := func(a store.Attr) bool { return !a.Exists() || a.IsDir() != v.base.IsDir() }
	if replaced(v.source) && replaced(v.target) {
		v.base = store.Attr{} // They agree that it is gone.
	}
	switch {
	case !v.source.Exists() && !v.base.Exists():
	case !v.target.Exists() && !v.base.Exists():
		p.take(name, v)
	case !v.source.Exists() || !v.target.Exists():
		if p.conflict(name, deleteConflict) == Source {
			p.take(name, v)
		}
	default:
		return p.combineParts(name, v, false)
	}
	return nil
}

// combineParts merges content, permissions, owner and extended attributes, each on its own.
func (p *Plan) combineParts(name string, v versions, moved bool) error {
	s := &step{action: combine, versions: v, moved: moved}
	if v.source.Type() != v.target.Type() {
		if p.conflict(name, typeConflict) == Source {
			p.take(name, v)
			return nil
		}
		s.content, s.xattrs, s.mode, s.uid, s.gid = Target, Target, v.target.Mode, v.target.UID, v.target.GID
	} else if err := p.chooseParts(name, s); err != nil {
		return err
	}
	if moved || s.content != Target || s.xattrs != Target || s.mode != v.target.Mode || s.uid != v.target.UID || s.gid != v.target.GID {
		p.steps[name] = s
	}
	return nil
}

func (p *Plan) chooseParts(name string, s *step) (err error) {
	if s.content, err = p.choose(s.versions, store.SameBytes); err == nil && s.content == "" {
		s.content, err = p.combineContent(name, s.versions)
	}
	if err != nil {
		return err
	}
	if s.xattrs, err = p.choose(s.versions, store.SameXattrs); s.xattrs == "" {
		s.xattrs = cmp.Or(p.conflict(name, attributeConflict), Target)
	}
	number := func(base, source, target uint32) uint32 {
		sourceChanged, targetChanged := source != base || !s.base.Exists(), target != base || !s.base.Exists()
		if source != target && sourceChanged && (!targetChanged || p.conflict(name, attributeConflict) == Source) {
			return source
		}
		return target
	}
	s.mode = number(s.base.Mode, s.source.Mode, s.target.Mode)
	s.uid, s.gid = number(s.base.UID, s.source.UID, s.target.UID), number(s.base.GID, s.source.GID, s.target.GID)
	return err
}

// choose returns the side whose version of one part stands, or neither if both changed it in different ways.
func (p *Plan) choose(v versions, same func(*store.Volume, store.Attr, *store.Volume, store.Attr) (bool, error)) (Side, error) {
	if agreed, err := same(p.source, v.source, p.target, v.target); agreed || err != nil {
		return Target, err
	}
	if kept, err := same(p.base, v.base, p.source, v.source); kept || err != nil {
		return Target, err
	}
	if kept, err := same(p.base, v.base, p.target, v.target); kept || err != nil {
		return Source, err
	}
	return "", nil
}

func (p *Plan) combineContent(name string, v versions) (Side, error) {
	_, conflicts, isText, err := p.mergeText(name, v)
	switch {
	case err != nil:
		return "", err
	case !isText:
		return cmp.Or(p.conflict(name, contentConflict), Target), nil
	case conflicts > 0 && p.options.Markers:
		p.Conflicts = append(p.Conflicts, Conflict{name, textConflict, "markers"})
	case conflicts > 0:
		p.conflict(name, textConflict)
	}
	return "", nil
}

// mergeText runs again when the plan is applied, so that memory holds one file at a time.
func (p *Plan) mergeText(name string, v versions) (merged string, conflicts int, isText bool, err error) {
	if v.source.Type() != syscall.S_IFREG || max(v.base.Size, v.source.Size, v.target.Size) > maxText {
		return "", 0, false, nil
	}
	var texts [3]string
	for i, file := range []store.Attr{v.base, v.target, v.source} {
		if file.Type() != syscall.S_IFREG {
			continue
		}
		if texts[i], err = diff.Head([]*store.Volume{p.base, p.target, p.source}[i], file, maxText); err != nil || diff.IsBinary(texts[i]) || lines.TooMany(texts[i]) {
			return "", 0, false, err
		}
	}
	settle := lines.Markers(string(Target), string(Source), texts[1])
	if !p.options.Markers {
		settle = func(ours, theirs string) string {
			if p.options.Prefer == Source {
				return theirs
			}
			return ours
		}
	}
	mergeLines := lines.Merge
	if slices.Contains(p.options.KeepAdded, strings.ToLower(path.Ext(name))) {
		mergeLines = lines.Union
	}
	merged, conflicts = mergeLines(texts[0], texts[1], texts[2], settle)
	return merged, conflicts, true, nil
}
