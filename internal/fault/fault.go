// Package fault classifies errors where they arise, so that each edge (errno,
// HTTP status, exit code) translates them once.
package fault

import (
	"errors"
	"fmt"
)

// Kind is a class of failure. It is an error itself, so errors.Is(err, fault.NotFound) works.
type Kind string

// The kinds. Their texts are the error codes of the control API.
const (
	Other       Kind = "failed"
	Usage       Kind = "usage"
	NotFound    Kind = "not_found"
	Conflict    Kind = "conflict"
	Refused     Kind = "refused"
	Damaged     Kind = "damaged"
	Unreachable Kind = "unreachable"
)

func (k Kind) Error() string { return string(k) }

// Errorf formats an error of this kind. It wraps %w operands as fmt.Errorf does.
func (k Kind) Errorf(format string, args ...any) error {
	return &classified{kind: k, cause: fmt.Errorf(format, args...)}
}

// KindOf returns the outermost kind in err's chain, or Other.
func KindOf(err error) Kind {
	kind := Other
	errors.As(err, &kind)
	return kind
}

type classified struct {
	kind  Kind
	cause error
}

func (e *classified) Error() string   { return e.cause.Error() }
func (e *classified) Unwrap() []error { return []error{e.kind, e.cause} }
