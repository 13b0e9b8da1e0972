// Package erase removes a user or a tenant for good: it lists what they have,
// has the library destroy it, and signs a receipt.
package erase

import (
	"cmp"
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keylock"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/proof"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
)

// Eraser erases the owners of a home. It is safe for concurrent use.
type Eraser struct {
	Library   *snapshot.Library
	Sandboxes *sandbox.Manager

	tenants keylock.Locks[string]
}

// plan is an erasure before it is committed. It is noted, since nothing can be listed afterwards.
type plan struct {
	Erasure client.Erasure     `cbor:"1,keyasint"`
	Owners  []keys.Owner       `cbor:"2,keyasint"`
	Holders []cluster.Host     `cbor:"3,keyasint"`
	Key     ed25519.PrivateKey `cbor:"4,keyasint"`
	Once    snapshot.Once      `cbor:"5,keyasint,omitempty"`
	// Outcome takes the place of all but Once, when a request that may be repeated has finished.
	Outcome *client.Erased `cbor:"6,keyasint,omitempty"`
}

func check(req client.EraseRequest) error {
	switch {
	case (req.User != "") == req.WholeTenant:
		return fault.Usage.Errorf("say whom to erase with one of --user and --whole-tenant")
	case req.Yes && req.DryRun:
		return fault.Usage.Errorf("--yes erases and --dry-run does not; give one of them")
	case !req.Yes && !req.DryRun:
		return fault.Usage.Errorf("an erasure cannot be undone, so nothing was changed; see what would go with --dry-run, and then add --yes")
	case req.User != "":
		return ref.CheckUser(req.User)
	}
	return nil
}

// Erase carries out a request, or finishes one that was interrupted. After a success, replied must
// be called. Until it is told that the caller has the receipt, asking again gives another.
func (e *Eraser) Erase(ctx context.Context, tenant string, req client.EraseRequest, once snapshot.Once) (outcome client.Erased, replied func(heard bool), err error) {
	if err := check(req); err != nil {
		return outcome, nil, err
	}
	unlock, err := e.tenants.Lock(ctx, tenant)
	if err != nil {
		return outcome, nil, err
	}
	note := e.Library.NoteOf(tenant, req.User)
	if outcome, err = e.eraseLocked(ctx, tenant, req, once, note); err != nil {
		unlock()
		return outcome, nil, err
	}
	return outcome, func(heard bool) {
		if heard && !req.DryRun && once == "" {
			_ = note.Remove() // If it stays, it expires.
		}
		unlock()
	}, nil
}

func (e *Eraser) eraseLocked(ctx context.Context, tenant string, req client.EraseRequest, once snapshot.Once, note snapshot.Note) (client.Erased, error) {
	var noted plan
	if _, err := note.Read(&noted); err != nil {
		return client.Erased{}, err
	} else if noted.Outcome != nil && once == noted.Once {
		return *noted.Outcome, nil
	}
	p, err := e.choosePlan(ctx, tenant, req.User, noted, once != "" && once == noted.Once)
	if err != nil {
		return client.Erased{}, err
	}
	if p.Once, p.Erasure.DryRun = once, req.DryRun; req.DryRun {
		return client.Erased{Erasure: p.conclude(nil)}, nil
	}
	if err := note.Write(p); err != nil {
		return client.Erased{}, err
	}
	outcome, err := e.carryOut(ctx, p)
	if err != nil {
		return outcome, errUnfinished(err)
	}
	if once != "" {
		return outcome, note.Write(plan{Once: once, Outcome: &outcome})
	}
	return outcome, nil
}

func errUnfinished(cause error) error {
	return fmt.Errorf("the erasure has not finished; the daemon goes on with what has begun, and the same command gives the receipt: %w", cause)
}

// choosePlan goes on with one that has been committed, unless the name has a new owner since and this is another request.
func (e *Eraser) choosePlan(ctx context.Context, tenant, user string, noted plan, repeated bool) (plan, error) {
	estate, err := e.Library.EstateOf(tenant, user)
	if err == nil && estate.Unfinished {
		if err := e.Library.Purge(ctx); err != nil && estate.Erased { // A user who cannot be purged must not save the tenant.
			return plan{}, errUnfinished(err)
		}
		estate, err = e.Library.EstateOf(tenant, user)
	}
	switch {
	case err != nil:
		return plan{}, err
	case len(noted.Owners) > 0 && (len(estate.Owners) == 0 || estate.Erased || repeated && estate.Owners[0] != noted.Owners[0]):
		return noted, nil
	case len(estate.Owners) == 0 && user == "":
		return plan{}, fault.NotFound.Errorf("the tenant %q has stored nothing; check --tenant", tenant)
	case len(estate.Owners) == 0:
		return plan{}, fault.NotFound.Errorf("the tenant %q has no user %q; \"loam list\" shows the users of its sandboxes", tenant, user)
	}
	return e.survey(ctx, tenant, user, estate)
}

func (e *Eraser) carryOut(ctx context.Context, p plan) (outcome client.Erased, err error) {
	if err := e.Library.Erase(p.Owners); err != nil {
		return outcome, err
	}
	// The bucket's refusal may be about an earlier erasure.
	if err := e.Library.Purge(ctx); err != nil && (!errors.Is(err, fault.Refused) || !e.Library.IsPurged(p.Owners)) {
		return outcome, err
	}
	behind, err := e.Library.AwaitHolders(ctx, p.Owners)
	if err != nil {
		return outcome, err
	}
	outcome.Erasure = p.conclude(behind)
	digest, err := proof.Hash(ctx, strings.NewReader(outcome.Owner), int64(len(outcome.Owner)))
	if err == nil {
		outcome.Receipt, err = proof.Sign(p.Key, proof.Subject{Name: "owner " + outcome.Owner, Digest: digest}, client.ErasureType, outcome.Erasure)
	}
	if err == nil {
		outcome.PublicKey, err = proof.PublicKeyOf(p.Key).PEM()
	}
	return outcome, err
}

// conclude adds which of the other hosts have done their part.
func (p plan) conclude(behind []cluster.Holder) client.Erasure {
	erasure := p.Erasure
	erasure.Time, erasure.Removed.Hosts = time.Now().UTC().Truncate(time.Second), []string{}
	for _, host := range p.Holders {
		if !slices.ContainsFunc(behind, func(holder cluster.Holder) bool { return holder.Host.ID == host.ID }) {
			erasure.Removed.Hosts = append(erasure.Removed.Hosts, describeHost(host))
		}
	}
	var hosts []client.Unreached
	for _, holder := range behind {
		hosts = append(hosts, client.Unreached{Kind: "host", Name: describeHost(holder.Host),
			Detail: "it has the key and did not answer; it erases its copy when it next reaches the bucket, and if it never will, destroy its disk"})
	}
	slices.Sort(erasure.Removed.Hosts)
	slices.SortFunc(hosts, func(a, b client.Unreached) int { return cmp.Compare(a.Name, b.Name) })
	erasure.Unreached = append(hosts, erasure.Unreached...)
	return erasure
}

// describeHost adds the id that its remote.json has, since hostnames repeat.
func describeHost(host cluster.Host) string { return host.Name + " (" + host.ID + ")" }
