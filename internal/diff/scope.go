package diff

import (
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

const maxGitignore = 1 << 20

// Scope is the part of a volume to look at. A partial merge stores its own.
type Scope struct {
	// Root is where the sandbox sees the volume.
	Root string `cbor:"1,keyasint"`
	// Tops are paths within the volume, none below another. The whole of it is "".
	Tops []string `cbor:"2,keyasint"`
	// MountPoints are the directories that other routes cover.
	MountPoints []string `cbor:"3,keyasint,omitempty"`
	// Exclude has lines of a .gitignore, for paths as the sandbox sees them.
	Exclude []string `cbor:"4,keyasint,omitempty"`
	// Gitignore leaves out what the volume's .gitignore files do.
	Gitignore bool `cbor:"5,keyasint,omitempty"`
}

// Hides reports whether a path belongs to another route.
func (s Scope) Hides(name string) bool { return slices.Contains(s.MountPoints, name) }

// Filter decides what a scope's patterns leave out. A caller that goes from the top
// down must not look below a directory that it skips.
type Filter struct {
	trees    *Trees
	scope    Scope
	excluded patterns
	// ignored has the patterns of each directory's .gitignore.
	ignored map[string]patterns
}

// Filter returns the filter of a scope.
func (t *Trees) Filter(scope Scope) *Filter {
	return &Filter{t, scope, parsePatterns(slices.Values(scope.Exclude)), map[string]patterns{}}
}

// Skips reports whether a path is left out.
func (f *Filter) Skips(pair store.Pair) (bool, error) {
	isDir := pair.After.IsDir() || !pair.After.Exists() && pair.Before.IsDir()
	if excluded, _ := f.excluded.match(path.Join(f.scope.Root, pair.Path), isDir); excluded || !f.scope.Gitignore {
		return excluded, nil
	}
	// The nearest .gitignore that has a say decides.
	for dir := pair.Path; dir != ""; {
		dir = dir[:max(0, strings.LastIndexByte(dir, '/'))]
		found, err := f.patternsOf(dir)
		if ignored, decided := found.match(pair.Path[len(dir):], isDir); decided || err != nil {
			return ignored, err
		}
	}
	return false, nil
}

// patternsOf reads the newer state's .gitignore, or else the older one's.
func (f *Filter) patternsOf(dir string) (patterns, error) {
	found, known := f.ignored[dir]
	if known {
		return found, nil
	}
	name := path.Join(dir, ".gitignore")
	for _, v := range []*store.Volume{f.trees.After, f.trees.Before} {
		a, err := v.Lstat(name)
		switch {
		case err != nil:
			return nil, err
		case a.Type() != syscall.S_IFREG:
			continue
		case a.Size > maxGitignore:
			return nil, fault.Refused.Errorf("%q is larger than %d bytes; shorten it, or leave out --gitignore", path.Join(f.scope.Root, name), maxGitignore)
		}
		text, err := Head(v, a, maxGitignore)
		if err != nil {
			return nil, err
		}
		found = parsePatterns(strings.Lines(strings.TrimPrefix(text, "\ufeff")))
		break
	}
	f.ignored[dir] = found
	return found, nil
}
