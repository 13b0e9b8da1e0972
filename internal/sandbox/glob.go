package sandbox

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
)

// Matching tries every combination of alternatives, and cannot be interrupted.
const maxPattern, maxBraces, maxCommas = 4096, 4, 32

// Glob finds the files and directories of what r names whose paths match a pattern.
func (m *Manager) Glob(ctx context.Context, tenant string, r ref.Ref, req client.GlobRequest) (result client.Globbed, err error) {
	pattern, err := parseGlob(req.Pattern)
	if err != nil {
		return result, err
	}
	result.Files = []client.FoundFile{}
	result.Coverage, err = m.search(ctx, tenant, r, req.Path, pattern, func(_ context.Context, n node) error {
		if len(result.Files) == cmp.Or(req.Limit, defaultResults) {
			return errEnoughResults
		}
		file, err := describeEntry(n.volume, path.Base(n.path), n.attr)
		result.Files = append(result.Files, client.FoundFile{Path: n.path, RawPath: rawBytes(n.path), File: file})
		return err
	})
	return result, err
}

// A glob selects paths, and knows which directories can hold none.
type glob struct {
	pattern string
	base    string // The directories before the first wildcard, with a slash after them.
	depth   int    // The most slashes that a match can have.
}

func parseGlob(pattern string) (glob, error) {
	switch {
	case len(pattern) > maxPattern || strings.Count(pattern, "{") > maxBraces || strings.Count(pattern, ",") > maxCommas:
		return glob{}, fault.Usage.Errorf("a glob may have %d bytes, %d groups in braces and %d commas; search in several steps", maxPattern, maxBraces, maxCommas)
	case pattern == "" || !doublestar.ValidatePattern(pattern):
		return glob{}, fault.Usage.Errorf("invalid glob %.100q; close each [ and {, as in src/**/*.{go,md}", pattern)
	case slices.Contains(strings.Split(pattern, "/"), ".."):
		return glob{}, fault.Usage.Errorf("the glob %.100q has \"..\"; start the search in that directory instead", pattern)
	}
	g := glob{pattern: path.Clean(pattern), depth: maxPath}
	if base, _ := doublestar.SplitPattern(g.pattern); base != "." {
		g.base = strings.TrimSuffix(base, "/") + "/"
	}
	if !strings.Contains(g.pattern, "**") {
		g.depth = strings.Count(g.pattern, "/")
	}
	return g, nil
}

func (g glob) mayMatchBelow(dir string) bool {
	dir += "/"
	return strings.Count(dir, "/") <= g.depth && (strings.HasPrefix(dir, g.base) || strings.HasPrefix(g.base, dir))
}
