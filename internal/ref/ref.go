// Package ref parses and checks the names that users give: refs, sandbox and
// snapshot names, users, labels.
package ref

import (
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/loamfs/loam/internal/fault"
)

// Kind is what a ref names.
type Kind string

// The kinds. All but Sandbox are also the ref's prefix.
const (
	Sandbox  Kind = "sandbox"
	Drive    Kind = "drive"
	Memories Kind = "memories"
)

// Ref names a sandbox, a drive or a user's memories, live or at a snapshot.
type Ref struct {
	Kind     Kind
	Name     string // For Memories, the user.
	Snapshot string // Empty for the live state.
}

var (
	namePattern     = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$`)
	relativePattern = regexp.MustCompile(`^(latest|turn)~[0-9]{1,9}$`)
)

// Parse reads SANDBOX, drive/NAME or memories/USER, with an optional @SNAPSHOT.
//
// A user may hold "@" itself, so the snapshot starts at the last one, and only
// if what follows could name a snapshot. That still leaves memories/a@b.org
// ambiguous; see WholeUser.
func Parse(text string) (Ref, error) {
	if rest, ok := strings.CutPrefix(text, string(Memories)+"/"); ok {
		r := Ref{Kind: Memories, Name: rest}
		if at := strings.LastIndexByte(rest, '@'); at > 0 && checkSelector(rest[at+1:]) == nil {
			r.Name, r.Snapshot = rest[:at], rest[at+1:]
		}
		return r, CheckUser(r.Name)
	}
	r := Ref{Kind: Sandbox}
	if rest, ok := strings.CutPrefix(text, string(Drive)+"/"); ok {
		r.Kind, text = Drive, rest
	}
	var pinned bool
	r.Name, r.Snapshot, pinned = strings.Cut(text, "@")
	if err := CheckName(string(r.Kind), r.Name); err != nil || !pinned {
		return r, err
	}
	return r, checkSelector(r.Snapshot)
}

// ParseSandbox reads SANDBOX with an optional @SNAPSHOT.
func ParseSandbox(text string) (Ref, error) {
	r, err := Parse(text)
	if err == nil && r.Kind != Sandbox {
		err = fault.Usage.Errorf("%q is not a sandbox; give a sandbox's name", text)
	}
	return r, err
}

// SplitPath splits REF:PATH. The path is empty if there is none.
func SplitPath(text string) (ref, path string) {
	if !strings.HasPrefix(text, string(Memories)+"/") {
		ref, path, _ = strings.Cut(text, ":")
		return ref, path
	}
	// A user may hold colons, and be a URL.
	for i := range len(text) {
		if rest := text[i:]; rest == ":" || strings.HasPrefix(rest, ":/") && !strings.HasPrefix(rest, "://") {
			return text[:i], rest[1:]
		}
	}
	return text, ""
}

// WholeUser is the other reading of memories/USER@SNAPSHOT: all of it is the user.
func (r Ref) WholeUser() Ref { return Ref{Kind: Memories, Name: r.Name + "@" + r.Snapshot} }

// At returns the ref of one of r's snapshots, or with "" of its live state.
func (r Ref) At(snapshot string) Ref {
	r.Snapshot = snapshot
	return r
}

func (r Ref) String() string {
	text := r.Name
	if r.Kind != Sandbox {
		text = string(r.Kind) + "/" + text
	}
	if r.Snapshot != "" {
		text += "@" + r.Snapshot
	}
	return text
}

// CheckName checks the name of a sandbox, drive, tenant or snapshot; what says which.
func CheckName(what, name string) error {
	if !namePattern.MatchString(name) {
		return fault.Usage.Errorf("invalid %s name %.140q; use 1 to 128 letters, digits, dots, dashes and underscores, starting with a letter or digit", what, name)
	}
	return nil
}

// CheckSnapshotName checks a name to give to a new snapshot.
func CheckSnapshotName(name string) error {
	if name == "latest" || name == "turn" {
		return fault.Usage.Errorf("the snapshot name %q is reserved; choose another", name)
	}
	return CheckName("snapshot", name)
}

func checkSelector(selector string) error {
	if relativePattern.MatchString(selector) || namePattern.MatchString(selector) {
		return nil
	}
	return fault.Usage.Errorf("invalid snapshot %.140q; after @ give a name, an id, latest, latest~N, turn or turn~N", selector)
}

const maxUser = 256

// CheckUser checks a user.
func CheckUser(user string) error {
	if user == "" || !IsText(user, maxUser) {
		return fault.Usage.Errorf("invalid user %.140q; use 1 to %d bytes of printable text", user, maxUser)
	}
	return nil
}

// IsText reports whether text is printable UTF-8 of at most limit bytes. The two
// joiners count, since Persian, Indic scripts and emoji are spelt with them.
func IsText(text string, limit int) bool {
	unprintable := func(r rune) bool { return !unicode.IsGraphic(r) && !unicode.Is(unicode.Join_Control, r) }
	return len(text) <= limit && utf8.ValidString(text) && !strings.ContainsFunc(text, unprintable)
}

// ParseOwner reads UID:GID.
func ParseOwner(text string) (uid, gid uint32, err error) {
	user, group, _ := strings.Cut(text, ":")
	u, badUser := strconv.ParseUint(user, 10, 32)
	g, badGroup := strconv.ParseUint(group, 10, 32)
	if badUser != nil || badGroup != nil {
		return 0, 0, fault.Usage.Errorf("invalid owner %.40q; give two numbers, such as 1000:1000", text)
	}
	return uint32(u), uint32(g), nil
}
