package policy

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Promote is what a file must pass to become an artifact.
type Promote struct {
	MaxSize          int64
	Types            []string // TYPE/SUBTYPE or TYPE/*, in lower case; none allows any
	ScanSecrets      bool
	Validator        []string // a program and its arguments
	ValidatorTimeout time.Duration
	PinSnapshot      bool
}

func defaultPromote() Promote {
	// A sparse file costs nothing to make, and hours to hash: so there is always a limit.
	return Promote{MaxSize: 64 << 30, ScanSecrets: true, ValidatorTimeout: time.Minute}
}

// AllowsType reports whether a MIME type, with or without parameters, may be promoted.
func (p Promote) AllowsType(mediaType string) bool {
	full, _, _ := strings.Cut(strings.ToLower(mediaType), ";")
	family, _, _ := strings.Cut(full, "/")
	return len(p.Types) == 0 || slices.Contains(p.Types, strings.TrimSpace(full)) || slices.Contains(p.Types, family+"/*")
}

func (p *Promote) read(top table) {
	t := top.table("promote", "max_size", "types", "scan_secrets", "validator", "validator_timeout", "pin_snapshot")
	read(t, "max_size", &p.MaxSize, size)
	readList(t, "types", &p.Types, textAs(typePattern))
	read(t, "scan_secrets", &p.ScanSecrets, boolean)
	readList(t, "validator", &p.Validator, textAs(withoutNUL))
	read(t, "validator_timeout", &p.ValidatorTimeout, duration)
	read(t, "pin_snapshot", &p.PinSnapshot, boolean)
	switch {
	case t.has("types") && len(p.Types) == 0:
		t.failf("types", "types is empty; list some, or remove the key to allow any")
	case len(p.Validator) > 0 && !filepath.IsAbs(p.Validator[0]):
		t.failf("validator", "the validator %s is not an absolute path; write where the program is", quote(p.Validator[0]))
	case p.ValidatorTimeout == 0:
		t.failf("validator_timeout", "no validator can finish in no time; write one such as 30s")
	}
}

var typeSyntax = regexp.MustCompile(`^[a-z0-9-]+/(\*|[a-z0-9!#$&^_.+-]+)$`)

func typePattern(text string) (string, error) {
	pattern := strings.ToLower(strings.TrimSpace(text))
	if !typeSyntax.MatchString(pattern) {
		return "", fmt.Errorf(`%s is not a MIME type; write one such as "application/pdf" or "text/*"`, quote(text))
	}
	return pattern, nil
}
