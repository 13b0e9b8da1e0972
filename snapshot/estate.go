package snapshot

import (
	"cmp"
	"crypto/ed25519"
	"errors"
	"slices"
	"sync"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// Estate is what a user, or a whole tenant, has.
type Estate struct {
	User string // empty for a tenant
	// Owners has the one that was named first. It is empty if there is no such owner.
	Owners []keys.Owner
	// Erased says that the erasure has been committed, so that nothing below can be read any more.
	Erased bool
	// Unfinished says that one of the owners is erased and not yet purged. Until then its key hides any new owner of its name.
	Unfinished bool
	SigningKey ed25519.PrivateKey

	Ledgers   []*Ledger
	Histories []Possession
	// Heirs are other owners' histories that were forked or merged from these.
	Heirs []Info
}

// Possession is a history, or all hosts' branches of one name. One that is damaged is as it was made.
type Possession struct {
	Info
	Snapshots int
}

// Has reports whether a history, which may have been removed, is the estate's.
func (e *Estate) Has(id ID) bool { return slices.Contains(e.Owners, id.Owner()) }

// EstateOf returns a user's estate, or if user is empty the tenant's with all its users'. It makes no key.
func (l *Library) EstateOf(tenant, user string) (*Estate, error) {
	e := &Estate{User: user}
	if err := l.hearErasures(); err != nil {
		return nil, err
	}
	if user == "" && l.remote != nil {
		if err := l.ring.FetchAll(); err != nil {
			return nil, err
		}
	}
	key := cmp.Or(l.ring.Find(tenant, user), l.ring.Revoked(tenant, user))
	if key == nil {
		return e, l.Outage()
	}
	owners := []*keys.Key{key}
	for _, other := range slices.Concat(l.ring.All(), l.ring.AllRevoked()) {
		if user == "" && l.ring.TenantOf(other) == key && other != key {
			owners = append(owners, other)
		}
	}
	for _, owner := range owners {
		if e.Owners = append(e.Owners, owner.Owner); !owner.Erased() {
			e.Ledgers = append(e.Ledgers, l.current(owner))
		}
		e.Unfinished = e.Unfinished || owner.Erased()
	}
	if e.Erased, e.SigningKey = key.Erased(), l.ring.TenantOf(key).SigningKey(); e.Erased {
		return e, nil
	}
	births, err := Facts[birth](l.current(l.ring.TenantOf(key)), tableBirth, "")
	if errors.Is(err, fault.Damaged) && user == "" {
		err = nil // It goes all the same.
	}
	return e, cmp.Or(err, l.appraise(e, births), l.Outage())
}

func (l *Library) appraise(e *Estate, births []birth) error {
	var adding sync.Mutex
	places := map[Name]int{}
	err := inParallel(births, func(b birth) error {
		current, err := l.headOf(b)
		if errors.Is(err, fault.NotFound) || errors.Is(err, fault.Damaged) {
			return nil
		} else if err != nil {
			return err
		}
		adding.Lock()
		defer adding.Unlock()
		info, from := current.Info, current.Descent
		if e.Has(b.ID) {
			if _, seen := places[info.Name]; !seen {
				places[info.Name], e.Histories = len(e.Histories), append(e.Histories, Possession{Info: info})
			}
			e.Histories[places[info.Name]].Snapshots += current.Kept
		} else if info.Origin != nil && e.Has(info.Origin.History) ||
			slices.ContainsFunc(from.Ancestry, func(s Strand) bool { return e.Has(s.History) }) ||
			slices.ContainsFunc(from.Picks, func(p Pick) bool { return e.Has(p.From.History) }) {
			e.Heirs = append(e.Heirs, info)
		}
		return nil
	})
	return err
}

// headOf returns a history's head, or its first one if its stream is damaged.
func (l *Library) headOf(b birth) (head, error) {
	h, err := l.referenceDamaged(b.ID)
	if err != nil {
		return head{}, err
	}
	defer h.unreference()
	if current := h.head.Load(); current != nil {
		return *current, nil
	}
	return b.open(h.key)
}
