package diff

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strings"
	"syscall"
	"unicode"
	"unicode/utf8"

	"github.com/loamfs/loam/internal/lines"
	"github.com/loamfs/loam/store"
)

const maxPrinted = 4 << 20

// Why a change has no patch.
const (
	binaryFile  = "binary"
	largeFile   = "large"
	specialFile = "special" // a directory, FIFO, socket or device
	insideGit   = "git"     // git apply refuses a whole patch that names such a path
)

// Patch is one change in the form that git apply takes.
type Patch struct {
	Text           string
	Added, Removed int
	// Omitted says why there is no text, if git could not take it.
	Omitted string
}

// version is one side of a patch. One with no mode is nothing.
type version struct{ name, mode, content string }

const linkMode = "120000"

// gitDirectory also has the spellings that Windows takes for .git, which git refuses everywhere.
var gitDirectory = regexp.MustCompile(`(?i)(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])`)

func (v version) isGits() bool {
	return gitDirectory.MatchString(v.name) || v.mode == linkMode && strings.EqualFold(path.Base(v.name), ".gitmodules")
}

// Patch returns the patch of a change, with its paths below root.
func (t *Trees) Patch(c Change, root string) (patch Patch, err error) {
	before := version{name: path.Join(root, cmp.Or(c.From, c.Path))[1:], mode: gitMode(c.Before)}
	after := version{name: path.Join(root, c.Path)[1:], mode: gitMode(c.After)}
	switch {
	case before.isGits() || after.isGits():
		return Patch{Omitted: insideGit}, nil
	case c.Before.Exists() != (before.mode != "") || c.After.Exists() != (after.mode != ""):
		return Patch{Omitted: specialFile}, nil
	}
	same, err := store.SameBytes(t.Before, c.Before, t.After, c.After)
	// A patch gives a link's type only where it comes or goes, and git must know it to follow none.
	isLink := before.mode == linkMode || after.mode == linkMode
	if err != nil || same && before.name == after.name && before.mode == after.mode {
		return patch, err
	}
	if !same || isLink {
		if max(c.Before.Size, c.After.Size) > maxPrinted {
			return Patch{Omitted: largeFile}, nil
		}
		if before.content, err = Head(t.Before, c.Before, maxPrinted); err == nil {
			after.content, err = Head(t.After, c.After, maxPrinted)
		}
		if err != nil || IsBinary(before.content) || IsBinary(after.content) {
			return Patch{Omitted: binaryFile}, err
		}
		if lines.TooMany(before.content) || lines.TooMany(after.content) {
			return Patch{Omitted: largeFile}, nil
		}
	}
	if isLink && before.mode != "" && after.mode != "" {
		patch.add(before, version{name: before.name})
		before = version{name: after.name}
	}
	patch.add(before, after)
	return patch, nil
}

func gitMode(a store.Attr) string {
	switch {
	case a.Type() == syscall.S_IFLNK:
		return linkMode
	case a.Type() != syscall.S_IFREG:
		return ""
	case a.Mode&syscall.S_IXUSR != 0:
		return "100755"
	}
	return "100644"
}

func (p *Patch) add(before, after version) {
	a, b := quote("a/"+before.name), quote("b/"+after.name)
	p.Text += "diff --git " + a + " " + b + "\n"
	switch {
	case before.mode == "":
		p.Text, a = p.Text+"new file mode "+after.mode+"\n", "/dev/null"
	case after.mode == "":
		p.Text, b = p.Text+"deleted file mode "+before.mode+"\n", "/dev/null"
	case before.mode != after.mode:
		p.Text += "old mode " + before.mode + "\nnew mode " + after.mode + "\n"
	}
	if before.name != after.name {
		p.Text += "rename from " + quote(before.name) + "\nrename to " + quote(after.name) + "\n"
	}
	if hunks, added, removed := lines.Unified(before.content, after.content); hunks != "" {
		p.Text += "--- " + a + "\n+++ " + b + "\n" + hunks
		p.Added, p.Removed = p.Added+added, p.Removed+removed
	}
}

// quote writes a name as git reads it: as it is, or as a C string.
func quote(name string) string {
	awkward := func(r rune) bool { return r == '"' || r == '\\' || r == utf8.RuneError || !unicode.IsPrint(r) }
	if !strings.ContainsFunc(name, awkward) && !strings.Contains(name, " ") {
		return name
	}
	quoted := []byte{'"'}
	for _, c := range []byte(name) {
		if c >= utf8.RuneSelf || awkward(rune(c)) {
			quoted = fmt.Appendf(quoted, `\%03o`, c)
		} else {
			quoted = append(quoted, c)
		}
	}
	return string(quoted) + `"`
}
