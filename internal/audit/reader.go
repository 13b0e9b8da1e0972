package audit

import (
	"cmp"
	"encoding/hex"
	"errors"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/wire"
)

// A reader opens the records that one request asks for. It keeps no key, since the request may outlast its owner.
type reader struct {
	log     *Log
	tenant  string
	filter  client.AuditFilter
	missing map[keys.Owner]error // Asking again for each record could take a request each time.
}

func (l *Log) newReader(tenant string, filter client.AuditFilter) *reader {
	return &reader{log: l, tenant: tenant, filter: filter, missing: map[keys.Owner]error{}}
}

// key returns nil for an owner who is erased.
func (r *reader) key(owner keys.Owner) (*keys.Key, error) {
	if err, known := r.missing[owner]; known || owner == 0 {
		return nil, err
	}
	key, err := r.log.ring.Of(owner)
	if key == nil {
		if errors.Is(err, fault.Damaged) || errors.Is(err, fault.NotFound) {
			err = nil
		}
		r.missing[owner] = err
	}
	return key, err
}

// isTenants gives the records of no living tenant to the default one, and to any name that has no key.
func (r *reader) isTenants(rec *record) (bool, error) {
	key, err := r.key(rec.tenant)
	if key != nil {
		return key.Tenant == r.tenant, nil
	}
	return err == nil && (r.tenant == client.DefaultTenant || r.log.Owner(r.tenant, "") == 0), err
}

// read returns nil for a record that is not asked for. With an error it may still return one, with fewer names.
func (r *reader) read(s *segment, l *link) (*client.AuditRecord, error) {
	if f := r.filter; l.time.Before(f.Since) || len(f.Actions) > 0 && !slices.Contains(f.Actions, l.action) || f.Outcome != "" && f.Outcome != l.outcome {
		return nil, nil
	}
	if mine, err := r.isTenants(&l.record); !mine {
		return nil, err
	}
	out := &client.AuditRecord{Chain: s.chain, Host: s.host, Number: l.last, Hash: hex.EncodeToString(l.hash[:]), Time: l.time,
		Action: l.action, Outcome: l.outcome, Via: l.via, UID: l.uid, Overrides: l.overrides, Coalesced: l.coalesced}
	var failure error
	subjects := make([]client.AuditSubject, len(l.subjects))
	for i, b := range l.subjects {
		var err error
		subjects[i], err = r.open(b)
		failure = cmp.Or(failure, err)
	}
	if len(subjects) > 0 {
		out.AuditSubject, out.Others = subjects[0], subjects[1:]
	}
	if !r.matches(subjects) {
		return nil, failure
	}
	return out, cmp.Or(failure, r.openClaims(&l.record, out))
}

func (r *reader) matches(subjects []client.AuditSubject) bool {
	has := func(wanted string, match func(client.AuditSubject) bool) bool {
		return wanted == "" || slices.ContainsFunc(subjects, match)
	}
	f := r.filter
	return has(f.User, func(s client.AuditSubject) bool { return s.User == f.User }) &&
		has(f.Owner, func(s client.AuditSubject) bool { return s.Owner == f.Owner }) &&
		has(f.Sandbox, func(s client.AuditSubject) bool { return s.Ref == f.Sandbox || strings.HasPrefix(s.Ref, f.Sandbox+"@") })
}

func errUnsealable(owner keys.Owner) error {
	return fault.Damaged.Errorf("an audit record cannot be opened with the key of its owner %s", owner)
}

func (r *reader) open(b box) (subject client.AuditSubject, err error) {
	if b.owner == 0 {
		return subject, nil
	}
	key, err := r.key(b.owner)
	if key != nil && b.sealed != "" {
		plain, _ := key.Unseal([]byte(b.sealed), boxContext)
		var ok bool
		if subject, ok = decodeSubject(string(plain)); !ok {
			err = errUnsealable(b.owner)
		}
		subject.User = key.User
	}
	subject.Owner, subject.Erased = b.owner.String(), key == nil && err == nil
	return subject, err
}

func (r *reader) openClaims(rec *record, out *client.AuditRecord) error {
	claims := []byte(rec.claims)
	for _, owner := range slices.Backward(rec.claimOwners) {
		key, err := r.key(owner)
		if key == nil {
			return err
		}
		var ok bool
		if claims, ok = key.Unseal(claims, boxContext); !ok {
			return errUnsealable(owner)
		}
	}
	in := wire.Reader{Rest: string(claims)}
	out.Actor, out.Reason = in.Text(), in.Text()
	return nil
}
