package snapshot

import (
	"cmp"
	"errors"
	"slices"
	"sync"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// Stat describes a history without opening its volumes.
func (l *Library) Stat(name Name) (Info, error) {
	id, err := l.findOrBranch(name)
	if err != nil {
		return Info{}, err
	}
	return l.statID(id)
}

func (l *Library) statID(id ID) (Info, error) {
	h, err := l.referenceLastSeen(id)
	if err != nil {
		return Info{}, err
	}
	defer h.unreference()
	return h.Info(), nil
}

// List describes a tenant's histories, by kind and name. One that is damaged is
// logged and left out, so that it does not hide the rest.
func (l *Library) List(tenant string) ([]Info, error) {
	key := l.ring.Find(tenant, "")
	if key == nil {
		return nil, nil
	}
	return l.listOf(key)
}

// listOf is List for a tenant, or for one of its users.
func (l *Library) listOf(owner *keys.Key) (infos []Info, err error) {
	births, err := Facts[birth](l.current(l.ring.TenantOf(owner)), tableBirth, "")
	if err != nil {
		return nil, err
	}
	var adding sync.Mutex
	add := func(b birth) error {
		if _, of, _ := b.ID.stream(); owner.User != "" && of != owner.Owner || l.isBornForeign(b) {
			return nil
		}
		switch info, err := l.statID(b.ID); {
		case errors.Is(err, fault.Damaged):
			l.options.Log.Error("cannot list a history", "history", b.ID, "error", err)
		case err != nil && !errors.Is(err, fault.NotFound):
			return err
		case err == nil && !l.isForeign(info):
			adding.Lock()
			defer adding.Unlock()
			infos = append(infos, info)
		}
		return nil
	}
	if l.remote != nil {
		err = inParallel(births, add)
	} else {
		for i := 0; i < len(births) && err == nil; i++ {
			err = add(births[i])
		}
	}
	slices.SortFunc(infos, func(a, b Info) int {
		return cmp.Or(cmp.Compare(a.Name.Kind, b.Name.Kind), cmp.Compare(a.Name.Name, b.Name.Name))
	})
	return infos, err
}

// isBornForeign spares a listing the streams of other hosts' branches. The listing meets any failure again.
func (l *Library) isBornForeign(b birth) bool {
	if l.remote == nil {
		return false
	}
	_, owner, _ := b.ID.stream()
	key, err := l.ring.Of(owner)
	if err != nil {
		return false
	}
	first, _ := b.open(key)
	return l.isForeign(first.Info)
}

// Own is List, for the histories that no other host can be using.
func (l *Library) Own(tenant string) (infos []Info, err error) {
	if l.remote == nil {
		return l.List(tenant)
	}
	for _, h := range l.remote.tendedNow() {
		if h.isHeld() && h.key.Tenant == tenant {
			if id, _ := l.find(h.Info().Name); id == h.id {
				infos = append(infos, h.Info())
			}
		}
	}
	return infos, nil
}
