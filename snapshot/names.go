package snapshot

import (
	"cmp"
	"errors"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/store"
)

// A history exists once its tenant's ledger has its name and its birth. Its own
// stream starts with its first change, so a fork is one small record.
const (
	tableName  = "history name"  // by kind and name: the id
	tableBirth = "history birth" // by id: a birth
)

// birth holds the first head.
type birth Box

// Spec describes a history to make.
type Spec struct {
	Name Name
	// User is empty for a history of the tenant.
	User string
	// Lineage is empty to start a new one.
	Lineage  ID
	Origin   *Link
	Settings []byte
	// Volumes has the first states, by route path.
	Volumes map[string]store.State
	// Disposable lists it among the library's Disposables, until it is removed or retained.
	Disposable bool
	// Once, if set, notes Outcome in the tenant's ledger with the birth.
	Once    Once
	Outcome any

	// rescuedFrom is the origin, if that is of a history that another host has taken over. Volumes has changed since.
	rescuedFrom *Snapshot
	// partial says that the history is better than nothing, even with blobs lost.
	partial bool
}

func (n Name) missing() error { return fault.NotFound.Errorf("there is no %s %q", n.Kind, n.Name) }

func (n Name) taken() error {
	return fault.Conflict.Errorf("%s %q exists already: choose another name", n.Kind, n.Name)
}

func errRemoved(id ID) error {
	return fault.NotFound.Errorf("sandbox or drive %s has been removed", id)
}

// Create makes histories of one tenant, all or none. A state is shared if it is
// the owner's or the tenant's, and copied under the owner's key if not.
func (l *Library) Create(specs ...Spec) error {
	if len(specs) == 0 {
		return nil
	}
	tenant, err := l.ring.Ensure(specs[0].Name.Tenant, "")
	if err != nil {
		return err
	}
	births, heads, copies := make([]birth, len(specs)), make([]head, len(specs)), map[adoption]store.State{}
	for i, spec := range specs {
		if spec.Name.Tenant != tenant.Tenant {
			return errors.New("histories of different tenants cannot be made at once")
		}
		// Checked again below, but a copy would be wasted.
		if _, err := l.find(spec.Name); err == nil {
			return spec.Name.taken()
		}
		if births[i], err = l.prepare(spec, copies, &heads[i]); err != nil {
			return err
		}
	}
	if l.remote != nil {
		if err := l.sendOrigins(specs); err != nil {
			return err
		}
	}
	boxed, done, err := l.cargoOf(specs, heads)
	defer done()
	if err != nil {
		return err
	}
	if err := l.lockNaming(); err != nil {
		return err
	}
	defer l.naming.Unlock()
	refund, err := l.chargeLocked(specs)
	if err != nil {
		return err
	}
	err = l.publish(l.ledgerOf(tenant), boxed, func(tx *LedgerTx) error {
		for i, spec := range specs {
			_, owner, _ := births[i].ID.stream()
			if erased, err := tx.Get(tableErased, "", owner.String(), new(bool)); err != nil || erased || l.ring.Erased(owner) {
				l.suspectErasure()
				return cmp.Or(err, errJustErased)
			}
			group, key := l.filing(spec.Name)
			if taken, err := tx.Get(tableName, group, key, new(ID)); err != nil || taken {
				return cmp.Or(err, spec.Name.taken())
			}
			tx.Put(tableName, group, key, births[i].ID)
			tx.Put(tableBirth, "", string(births[i].ID), births[i])
			if spec.Disposable {
				tx.Put(tableDisposable, "", string(births[i].ID), births[i].ID)
			}
			spec.Once.Note(tx, spec.Outcome)
		}
		return nil
	})
	if err != nil {
		refund()
	}
	return err
}

// lockNaming is for a change that needs the bucket, and so fails with the one before it in an outage.
func (l *Library) lockNaming() error {
	if l.remote != nil {
		return l.remote.Lock(&l.naming)
	}
	l.naming.Lock()
	return nil
}

type adoption struct {
	owner keys.Owner
	state store.State
}

func (l *Library) prepare(spec Spec, copies map[adoption]store.State, first *head) (birth, error) {
	key, err := l.ring.Ensure(spec.Name.Tenant, spec.User)
	if err != nil {
		return birth{}, err
	}
	now := time.Now()
	info := Info{
		ID: newHistoryID(key.Owner), Name: spec.Name, User: spec.User, Lineage: cmp.Or(spec.Lineage, randomID()),
		Origin: spec.Origin, Created: now, Changed: now, Settings: spec.Settings, Volumes: map[string]store.State{},
	}
	err = l.writing(key, func(out *cas.Writer) (err error) {
		for path, state := range spec.Volumes {
			wanted := adoption{key.Owner, state}
			if _, done := copies[wanted]; !done {
				if copies[wanted], err = l.adopt(out, key, state); err != nil {
					return err
				}
			}
			info.Volumes[path] = copies[wanted]
		}
		return nil
	})
	if err != nil {
		return birth{}, err
	}
	from, err := l.firstDescent(spec, info.Volumes)
	if err != nil {
		return birth{}, err
	}
	*first = head{Info: info, Parent: spec.Origin, Unsaved: true, Descent: from}
	if err := l.branchOff(first); err != nil {
		return birth{}, err
	}
	b, err := box(key, info.ID, first)
	return birth(b), err
}

func (l *Library) find(name Name) (id ID, err error) {
	found := false
	if tenant := l.ring.Find(name.Tenant, ""); tenant != nil {
		group, key := l.filing(name)
		found, err = l.ledgerOf(tenant).Get(tableName, group, key, &id)
		// No other host can change the name of this one's branch, or of what it holds.
		if l.remote != nil && err == nil && (!found || !l.isBranched(name) && !l.remote.holds(id)) {
			found, err = l.current(tenant).Get(tableName, group, key, &id)
		}
	}
	if err == nil && !found {
		err = name.missing()
	}
	return id, err
}

// firstHead returns the head that a history was made with, or fault.NotFound once it is removed.
func (l *Library) firstHead(key *keys.Key, id ID) (first head, err error) {
	var b birth
	tenant := l.ring.TenantOf(key)
	found, err := l.ledgerOf(tenant).Get(tableBirth, "", string(id), &b)
	if err == nil && !found && l.remote != nil {
		found, err = l.current(tenant).Get(tableBirth, "", string(id), &b)
	}
	if err != nil || !found {
		return first, cmp.Or(err, errRemoved(id))
	}
	return b.open(key)
}

func (b birth) open(key *keys.Key) (first head, err error) {
	err = Box(b).unbox(key, &first)
	return first, err
}

// Find returns the id of a history, even one whose stream is damaged.
func (l *Library) Find(name Name) (ID, error) { return l.find(name) }

// LastSeenID is Find, and does not ask the bucket. It returns "" for none.
func (l *Library) LastSeenID(name Name) (id ID) {
	if ledger := l.LastSeen(name.Tenant); ledger != nil {
		group, key := l.filing(name)
		_, _ = ledger.Get(tableName, group, key, &id) // Whoever needs the history meets any failure again.
	}
	return id
}
