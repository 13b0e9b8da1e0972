package audit

import (
	"cmp"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/wire"
)

// What is longer is cut short, so that a record has a bounded size whatever was asked.
const (
	maxText     = 512
	maxPaths    = 1024 // in bytes, for all of one subject
	maxSubjects = 9
	ellipsis    = "…"
)

// boxContext is the associated data of every box.
var boxContext = []byte("audit")

// Subject is something that an entry names. Without an owner whose key exists, none of it is kept.
type Subject struct {
	Owner                         keys.Owner
	Ref, Snapshot, Name, Artifact string
	Version                       int
	Paths                         []string
}

// Entry is what is to be recorded. Action, Outcome and Overrides are stored in the clear, and must hold no names.
type Entry struct {
	Action, Outcome string
	Via             client.Via
	UID             *uint32
	Overrides       []string
	Tenant          keys.Owner
	About           Subject
	Others          []Subject
	// Actor and Reason are free text, which may name anyone. They can be read only while every
	// subject's owner has a key, or with ClaimsOwner only while that one has.
	Actor, Reason string
	ClaimsOwner   keys.Owner
	// Budget, if set, names the untrusted source whose entries are coalesced when they come too fast.
	Budget string
}

// Owner returns the id of a user, or of the tenant if user is empty; or zero if this host has no such key.
func (l *Log) Owner(tenant, user string) keys.Owner {
	if key := l.ring.Known(tenant, user); key != nil {
		return key.Owner
	}
	return 0
}

func (l *Log) keyOf(owner keys.Owner) *keys.Key {
	if owner == 0 {
		return nil
	}
	key, _ := l.ring.Of(owner) // With no key, no name is kept.
	return key
}

func (l *Log) seal(e Entry) *record {
	r := &record{action: e.Action, outcome: e.Outcome, via: e.Via, uid: e.UID, overrides: e.Overrides, tenant: e.Tenant}
	owners := []keys.Owner{e.About.Owner}
	for i, subject := range slices.Concat([]Subject{e.About}, e.Others) {
		if i > 0 && subject.Owner == 0 || len(r.subjects) == maxSubjects {
			continue
		}
		b := box{owner: subject.Owner}
		if key := l.keyOf(subject.Owner); key != nil {
			b.sealed = string(key.Seal(subject.encode(), boxContext))
		}
		r.subjects, owners = append(r.subjects, b), append(owners, subject.Owner)
	}
	if e.ClaimsOwner != 0 {
		owners = []keys.Owner{e.ClaimsOwner}
	}
	if e.Actor != "" || e.Reason != "" {
		r.claimOwners, r.claims = l.sealClaims(e, owners)
	}
	return r
}

func (l *Log) sealClaims(e Entry, owners []keys.Owner) ([]keys.Owner, string) {
	// An actor that is a user's name goes with that user too.
	if tenant := l.keyOf(e.Tenant); tenant != nil && e.Actor != "" {
		owners = append(owners, cmp.Or(l.Owner(tenant.Tenant, e.Actor), owners[0]))
	}
	slices.Sort(owners)
	owners = slices.Compact(owners)
	claims := wire.AppendText(wire.AppendText(nil, shorten(e.Actor, maxText)), shorten(e.Reason, maxText))
	for _, owner := range owners {
		key := l.keyOf(owner)
		if key == nil {
			return nil, ""
		}
		claims = key.Seal(claims, boxContext)
	}
	return owners, string(claims)
}

func shorten(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:max(limit, 0)], "") + ellipsis
}

func shortenAll(texts []string, limit int) (kept []string) {
	for _, text := range texts {
		if kept = append(kept, shorten(text, limit)); len(text) > limit {
			break
		}
		limit -= len(text) + 1
	}
	return kept
}
