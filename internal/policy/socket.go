package policy

import (
	"slices"

	"github.com/loamfs/loam/internal/fault"
)

// Socket bounds what a sandbox may ask through its own socket.
type Socket struct {
	Verbs             []Verb
	MaxRequestBytes   int64
	MaxConnections    int
	RequestsPerSecond int
	MaxSnapshots      int
	MaxArtifacts      int     // versions
	ArtifactScopes    []Scope // those that it may promote to
}

// Verb is a kind of request on a sandbox's own socket.
type Verb string

// The verbs.
const (
	VerbSnapshot   Verb = "snapshot"
	VerbLog        Verb = "log"
	VerbRestore    Verb = "restore"
	VerbLs         Verb = "ls"
	VerbCat        Verb = "cat"
	VerbPromote    Verb = "promote"
	VerbArtifact   Verb = "artifact"
	VerbFork       Verb = "fork"
	VerbDiff       Verb = "diff"
	VerbTurn       Verb = "turn"
	VerbTranscript Verb = "transcript"
	VerbOp         Verb = "op"
)

var (
	defaultVerbs = []Verb{VerbSnapshot, VerbLog, VerbDiff, VerbRestore, VerbLs, VerbCat, VerbPromote, VerbTurn, VerbArtifact, VerbTranscript, VerbOp}
	allVerbs     = append(slices.Clone(defaultVerbs), VerbFork)
)

// Allow refuses a verb that the policy does not list.
func (s Socket) Allow(verb Verb) error {
	if slices.Contains(s.Verbs, verb) {
		return nil
	}
	return fault.Refused.Errorf("the policy does not allow %s from inside a sandbox; ask on the host socket", verb)
}
