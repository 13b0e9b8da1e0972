package snapshot

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// An erasure is committed by revoking keys: in the bucket first, if there is one. Each host that has
// such a key then purges the owner by itself, and destroys the key last, so that a crash only delays it.
// Every file, object and index entry is named by its owner, so purging needs no key and misses nothing.

// tableErased keeps a host that has yet to hear of an erasure from making histories for that user.
const tableErased = "erased" // on the tenant's ledger, by owner

// requestPatience is how long a purge waits for the requests that have an erased history open.
const requestPatience = 2 * time.Second

var errJustErased = fault.Conflict.Errorf("that user has just been erased; try again")

// Footprint is what some owners have in a home and its bucket.
type Footprint struct {
	Packs, Streams, Journals, IndexEntries int
	PackBytes, CacheBytes                  int64
	Objects                                int
	ObjectBytes                            int64
}

// WhenErased sets what ends all use of the histories for which IsErased holds. It must be called before Tend.
func (l *Library) WhenErased(endUse func()) { l.endUse = endUse }

// IsErased reports whether a history's owner has been erased.
func (l *Library) IsErased(id ID) bool { return l.ring.Erased(id.Owner()) }

// Erase commits the erasure of owners. Purge carries it out, or else the watcher.
func (l *Library) Erase(owners []keys.Owner) error {
	defer l.suspectErasure()
	if l.remote != nil {
		if err := l.remote.Erase(owners); err != nil {
			return err
		}
	}
	l.home.UseReserve()
	return l.ring.Revoke(owners...)
}

// Purge finishes every erasure that this host knows of.
func (l *Library) Purge(ctx context.Context) error {
	if len(l.ring.AllRevoked()) > 0 && l.endUse != nil {
		l.endUse() // Before the wait for a collection.
	}
	end, err := l.beginUpkeep(ctx)
	if err != nil {
		return err
	}
	defer end()
	return l.purge(ctx)
}

// IsPurged reports whether this host has finished with some erased owners.
func (l *Library) IsPurged(owners []keys.Owner) bool {
	return !slices.ContainsFunc(l.ring.AllRevoked(), func(key *keys.Key) bool { return slices.Contains(owners, key.Owner) })
}

// purge needs upkeep. It also takes what a request that was under way stored after an earlier purge.
func (l *Library) purge(ctx context.Context) error {
	if len(l.ring.ErasedOwners()) == 0 {
		return nil
	}
	revoked := l.ring.AllRevoked()
	if len(revoked) > 0 {
		l.closeErased()
	}
	if err := l.blobs.Purge(ctx); err != nil {
		return err
	}
	if err := l.eachFile(l.ring.Erased, disk.Dir.Remove); err != nil {
		return err
	}
	if len(revoked) > 0 && l.options.Purging != nil {
		if err := l.options.Purging(); err != nil {
			return err
		}
	}
	// Objects that the bucket has locked hold up only their owner, and that one's tenant.
	var refusal error
	waiting := map[string]bool{}
	for _, key := range revoked {
		if key.User == "" && waiting[key.Tenant] {
			continue
		}
		switch err := l.purgeOwner(ctx, key); {
		case errors.Is(err, fault.Refused):
			refusal, waiting[key.Tenant] = cmp.Or(refusal, err), true
		case err != nil:
			return err
		default:
			l.options.Log.Info("an owner has been erased", "owner", key.Owner)
		}
	}
	return cmp.Or(l.declare(), refusal)
}

func (l *Library) closeErased() {
	if l.endUse != nil {
		l.endUse()
	}
	deadline := time.Now().Add(requestPatience)
	for _, h := range l.openHistories() {
		if !h.key.Erased() {
			continue
		}
		for h.acquired.Load() > 0 && time.Now().Before(deadline) {
			time.Sleep(10 * time.Millisecond)
		}
		t := &h.tenure
		t.attending.Lock()
		t.sending.Lock()
		t.changing.Lock()
		t.under(func() { t.held, t.lostTo, t.unmerged = false, nil, nil })
		_ = h.close() // What it could not write is about to go.
		t.changing.Unlock()
		if t.sending.Unlock(); l.remote != nil {
			h.untendIfDone()
		}
		t.attending.Unlock()
	}
	if r := l.remote; r != nil {
		r.mu.Lock()
		r.fenced = slices.DeleteFunc(r.fenced, func(fenced *Fenced) bool { return fenced.owner.Erased() })
		r.mu.Unlock()
	}
	l.store.ForgetDecrypted()
}

// eachFile visits some owners' streams, journals, and copies of journals.
func (l *Library) eachFile(of func(keys.Owner) bool, visit func(dir disk.Dir, name string) error) error {
	dirs := []disk.Dir{l.streams, l.journals}
	if _, _, err := l.home.Stat(damagedDir); err == nil {
		copies, err := l.home.Sub(damagedDir)
		if dirs = append(dirs, copies); err != nil {
			return err
		}
	}
	for _, dir := range dirs {
		names, err := dir.Names()
		found := false
		for i := 0; i < len(names) && err == nil; i++ {
			ownerHex := names[i][:min(len(names[i]), len(keys.Owner(0).String()))]
			if owner, malformed := strconv.ParseUint(ownerHex, 16, 64); malformed == nil && of(keys.Owner(owner)) {
				found, err = true, visit(dir, names[i])
			}
		}
		if found && err == nil {
			err = dir.Sync()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Library) purgeOwner(ctx context.Context, key *keys.Key) error {
	if ledger, known := l.ledgers.LoadAndDelete(key.Owner); known {
		_ = ledger.(*Ledger).book.Close() // Its file has gone.
	}
	if _, err := l.index.Purge(key.Owner, false); err != nil {
		return err
	}
	if tenant := l.ring.TenantOf(key); !tenant.Erased() {
		if err := l.forgetUser(tenant, key.Owner); err != nil {
			return err
		}
	}
	if _, _, err := l.purgeBucket(ctx, key.Owner, false); err != nil {
		return err
	}
	return l.ring.Destroy(key)
}

// forgetUser deletes from a tenant's ledger every fact that is the id of a user's history, or a box of one's.
func (l *Library) forgetUser(tenant *keys.Key, user keys.Owner) error {
	const perRecord = 10_000
	ledger := l.ledgerOf(tenant)
	err := ledger.Update(func(tx *LedgerTx) error {
		found, err := tx.Get(tableErased, "", user.String(), new(bool))
		if !found {
			tx.Put(tableErased, "", user.String(), true)
		}
		return err
	})
	if err != nil {
		return err
	}
	// The tenant's quota is counted anew below, and that must not see a history half made.
	l.naming.Lock()
	defer l.naming.Unlock()
	facts, err := ledger.book.Facts()
	var stale []catalog.Fact
	for fact := range facts.All() {
		var b Box
		if catalog.Unmarshal(fact.Value, &b.ID) != nil && catalog.Unmarshal(fact.Value, &b) != nil {
			continue
		}
		if _, owner, err := b.ID.stream(); err == nil && owner == user {
			stale = append(stale, fact)
		}
	}
	for batch := range slices.Chunk(stale, perRecord) {
		err = cmp.Or(err, ledger.book.Share(func(tx *LedgerTx) error {
			for _, fact := range batch {
				if err := tx.ForgetUnchanged(fact); err != nil { // Another host may have done this, and reused the name.
					return err
				}
			}
			return nil
		}))
	}
	delete(l.accounts, user)
	return cmp.Or(err, l.recountLocked(tenant))
}

func (l *Library) purgeBucket(ctx context.Context, owner keys.Owner, dryRun bool) (objects int, bytes int64, err error) {
	if l.remote == nil {
		return 0, 0, nil
	}
	for _, prefix := range append(cas.BucketPrefixes(owner), cluster.StreamsOf(owner)) {
		count, size, err := l.remote.Purge(ctx, prefix, dryRun)
		if objects, bytes = objects+count, bytes+size; err != nil {
			return 0, 0, err
		}
	}
	return objects, bytes, nil
}

// FootprintOf measures what erasing owners would delete.
func (l *Library) FootprintOf(ctx context.Context, owners []keys.Owner) (f Footprint, err error) {
	owners = slices.Sorted(slices.Values(owners))
	of := func(owner keys.Owner) bool { _, found := slices.BinarySearch(owners, owner); return found }
	f.Packs, f.PackBytes, f.CacheBytes = l.blobs.Footprint(of)
	err = l.eachFile(of, func(dir disk.Dir, _ string) error {
		if dir.Path("") == l.streams.Path("") {
			f.Streams++
		} else {
			f.Journals++
		}
		return nil
	})
	for i := 0; i < len(owners) && err == nil; i++ {
		entries, indexErr := l.index.Purge(owners[i], true)
		objects, bytes, bucketErr := l.purgeBucket(ctx, owners[i], true)
		f.IndexEntries, f.Objects, f.ObjectBytes, err = f.IndexEntries+entries, f.Objects+objects, f.ObjectBytes+bytes, errors.Join(indexErr, bucketErr)
	}
	return f, err
}
