package snapshot

import (
	"cmp"
	"errors"
	"iter"
	"slices"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// Before a record goes to the bucket, its writer ends any lease on the blobs that it names,
// and stores again those that a collection has dropped. Whatever is published is therefore whole.

// interruptions is how many collections one record may have to end.
const interruptions = 10

var (
	errLeased    = errors.New("a collection is under way")
	errCollected = fault.Conflict.Errorf("another host collected data that this request had begun to use, so nothing was changed; try again")
)

// cargo is the trees that a record names.
type cargo struct {
	owner *keys.Key
	roots []cas.Ref
	// known returns trees that are published at this moment, and so need no look.
	known func(*LedgerTx) []cas.Ref
	// partial says that the record is better than nothing, even with blobs lost.
	partial bool
}

func refsOf(values iter.Seq[[]byte]) (all []cas.Ref, err error) {
	for value := range values {
		refs, failure := cas.RefsIn(value)
		all, err = append(all, refs...), cmp.Or(err, failure)
	}
	return all, err
}

func valuesOf(facts iter.Seq[catalog.Fact]) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for fact := range facts {
			if !yield(fact.Value) {
				return
			}
		}
	}
}

// reach returns the owners whose blobs an owner's trees can have.
func (l *Library) reach(key *keys.Key) []*keys.Key {
	return slices.Compact([]*keys.Key{key, l.ring.TenantOf(key)})
}

// publish is Ledger.Update for a record that may also name trees in boxes.
func (l *Library) publish(ledger *Ledger, boxed []cargo, change func(*LedgerTx) error) error {
	if l.remote == nil {
		return ledger.book.Share(change)
	}
	for range interruptions {
		var leased *keys.Key
		err := ledger.book.Share(func(tx *LedgerTx) (err error) {
			if err = change(tx); err == nil {
				leased, err = l.clear(ledger, tx, boxed)
			}
			return err
		})
		if !errors.Is(err, errLeased) {
			return err
		}
		if err := l.interrupt(leased); err != nil {
			return err
		}
	}
	return fault.Unreachable.Errorf("other hosts keep collecting %s; try again", l.remote.URL())
}

// clear secures what a transaction names, or fails with errLeased and the owner.
func (l *Library) clear(ledger *Ledger, tx *LedgerTx, boxed []cargo) (*keys.Key, error) {
	put, replaced, err := tx.Changes()
	roots, rootsErr := refsOf(slices.Values(put))
	known, knownErr := refsOf(slices.Values(replaced))
	if err := cmp.Or(err, rootsErr, knownErr); err != nil {
		return nil, err
	}
	for _, c := range append(boxed, cargo{owner: ledger.key, roots: roots, known: func(*LedgerTx) []cas.Ref { return known }}) {
		if len(c.roots) == 0 {
			continue
		}
		for _, key := range l.reach(c.owner) {
			if leased, err := l.isLeased(tx, key); leased || err != nil {
				return key, cmp.Or(err, errLeased)
			}
		}
		lost, err := l.secure(c.owner, c.roots, func() ([]cas.Ref, error) { return c.known(tx), nil })
		if lost > 0 && c.partial {
			l.logPartial(c.owner, lost)
		} else if lost > 0 {
			err = cmp.Or(err, errCollected)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, nil
}

func (l *Library) logPartial(owner *keys.Key, lost int) {
	l.options.Log.Error("unsent work is kept without blobs that have been collected", "owner", owner.Owner, "blobs", lost)
}

// secure returns how many of the trees' blobs are gone for good. The bucket has all the others.
func (l *Library) secure(owner *keys.Key, roots []cas.Ref, published func() ([]cas.Ref, error)) (lost int, err error) {
	collected := l.isCollecting() // This worker ends no lease of its own, so its sweep must be told.
	for _, key := range l.reach(owner) {
		was, err := l.blobs.WasCollected(key)
		if collected = collected || was; err != nil {
			return 0, err
		}
	}
	if !collected {
		return 0, nil
	}
	known, err := published()
	if err != nil {
		return 0, err
	}
	securer := l.blobs.NewSecurer(l.remote.Context())
	if err := errors.Join(l.store.Secure(securer, roots, known), securer.Commit()); errors.Is(err, fault.Unreachable) {
		return 0, l.remote.Note(err)
	} else if err != nil {
		return 0, err
	}
	return securer.Lost, l.flush()
}

// cargoOf describes births. Done must follow their record.
func (l *Library) cargoOf(specs []Spec, heads []head) (all []cargo, done func(), err error) {
	type source struct {
		owner  *keys.Key
		origin Link
	}
	var origins []*History
	done = func() {
		for _, h := range origins {
			h.unreference()
		}
	}
	places := map[source]int{}
	for i := 0; i < len(specs) && l.remote != nil && err == nil; i++ {
		from := source{l.ring.Find(specs[i].Name.Tenant, specs[i].User), *cmp.Or(specs[i].Origin, &Link{})}
		if _, seen := places[from]; !seen {
			c := cargo{owner: from.owner, partial: specs[i].partial, known: func(*LedgerTx) []cas.Ref { return nil }}
			if h, err := l.reference(from.origin.History); err == nil {
				origins, c.known = append(origins, h), func(tx *LedgerTx) []cas.Ref { return h.publishedRoots(tx, from.origin.Snapshot) }
			}
			places[from], all = len(all), append(all, c)
		}
		var roots []cas.Ref
		roots, err = rootsOf(&heads[i])
		all[places[from]].roots = append(all[places[from]].roots, roots...)
	}
	return all, done, err
}

func rootsOf(value any) ([]cas.Ref, error) {
	encoded, err := catalog.Marshal(value)
	if err != nil {
		return nil, err
	}
	return cas.RefsIn(encoded)
}

// publishedRoots returns those of a snapshot that has been sent, unless it may have been removed since. It takes no lock of the tenure.
func (h *History) publishedRoots(tenant *LedgerTx, id ID) []cas.Ref {
	if h.library.isCollecting() { // The history may be removed before the collector comes to it.
		return nil
	}
	if born, _ := tenant.Get(tableBirth, "", string(h.id), new(birth)); !born {
		return nil
	}
	unseen, err := h.book.Unseen()
	if err != nil || unseen.Deleted(tableAlias, "", string(id)) {
		return nil
	}
	s, err := h.Resolve(string(id))
	if err != nil {
		return nil
	}
	roots, _ := rootsOf(s)
	return roots
}

// prelude precedes each segment of a history that this host holds. It needs sending.
func (h *History) prelude(segment catalog.Facts, unbroken bool) error {
	l, t := h.library, &h.tenure
	var known []cas.Ref
	var partial bool
	t.under(func() {
		if !unbroken {
			t.vouched, t.published = false, nil
		}
		known, partial = t.published, t.partial
	})
	roots, err := refsOf(valuesOf(segment.All()))
	if err == nil {
		err = h.sendLinked(segment)
	}
	if err == nil {
		err = h.vouch()
	}
	if err != nil || len(roots) == 0 {
		return err
	}
	lost, err := l.secure(h.key, roots, func() ([]cas.Ref, error) {
		if known != nil {
			return known, nil
		}
		_, facts, err := h.book.Published()
		if err != nil {
			return nil, err
		}
		return h.headRoots(facts)
	})
	if lost > 0 && partial {
		l.logPartial(h.key, lost)
	} else if lost > 0 {
		return h.explainCollected(lost)
	}
	next, _ := refsOf(valuesOf(segment.Group(tableHead, "")))
	t.under(func() { t.published = next })
	return err
}

// headIn returns the head that another host would find in some facts. Until one is sent, that is the first.
func (h *History) headIn(published catalog.Facts) (found head, err error) {
	for fact := range published.Group(tableHead, "") {
		err = catalog.Unmarshal(fact.Value, &found)
		return found, err
	}
	return h.library.firstHead(h.key, h.id)
}

// headRoots returns the roots of headIn, and none once the history is removed.
func (h *History) headRoots(published catalog.Facts) ([]cas.Ref, error) {
	found, err := h.headIn(published)
	if errors.Is(err, fault.NotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return rootsOf(&found)
}

// explainCollected is for a segment that lacks blobs. After a takeover it cannot land, and losing its race leads to the rescue.
func (h *History) explainCollected(lost int) error {
	if overtaken, err := h.book.Overtaken(); overtaken || err != nil {
		return err
	}
	return fault.Damaged.Errorf("%s cannot be sent, since %d blobs that it needs were collected while this host was away; remove or write again what \"loam check\" names",
		h.Info().Name, lost)
}

// vouch makes sure, once after a claim, that no collector went by before it. Any later one finds the history held. It needs sending.
func (h *History) vouch() error {
	l, t, vouched := h.library, &h.tenure, false
	if t.under(func() { vouched = t.vouched }); vouched || l.remote.Founding() {
		return nil
	}
	if removed, err := h.isRemoved(); err != nil {
		return err
	} else if removed {
		return &catalog.Overtaken{By: h.remover()}
	}
	for _, key := range l.reach(h.key) {
		leased, err := l.isLeased(l.ledgerOf(l.ring.TenantOf(h.key)), key)
		if leased && err == nil {
			err = l.interrupt(key)
		}
		if err != nil {
			return err
		}
	}
	l.blobs.Expect(h.key)
	t.under(func() { t.vouched = true })
	return nil
}

// isRemoved asks the tenant's ledger in the bucket. The history's own stream goes some time after it.
func (h *History) isRemoved() (bool, error) {
	tenant := h.library.ledgerOf(h.library.ring.TenantOf(h.key))
	if err := tenant.Refresh(); err != nil {
		return false, err
	}
	born, err := tenant.Get(tableBirth, "", string(h.id), new(birth))
	return !born && err == nil, err
}

// remover returns the stamp that ended a removed history, or stands in for it.
func (h *History) remover() cluster.Stamp {
	if newest, _, _ := h.book.Published(); newest.Tenure == cluster.Removed {
		return newest
	}
	return cluster.Stamp{Tenure: cluster.Removed, Writer: cluster.Host{Name: "unknown"}}
}
