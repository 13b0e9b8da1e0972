package snapshot

import "cmp"

// Disposable histories have a list of their own, so that a start need not look at every other.
const tableDisposable = "history disposable" // by id: the id

// Disposables describes this host's disposable histories, and perhaps a few others.
// What cannot be read does not hide the rest.
func (l *Library) Disposables() (all []Info, err error) {
	for _, tenant := range l.Tenants() {
		infos, failure := l.disposablesOf(tenant)
		all, err = append(all, infos...), cmp.Or(err, failure)
	}
	return all, err
}

func (l *Library) disposablesOf(tenant string) (infos []Info, err error) {
	if l.remote != nil {
		return l.Own(tenant) // The list has other hosts' too.
	}
	ids, err := Facts[ID](l.FindLedger(tenant, ""), tableDisposable, "")
	for _, id := range ids {
		if info, failure := l.statID(id); failure == nil {
			infos = append(infos, info)
		} else if !l.IsErased(id) {
			err = failure
		}
	}
	return infos, err
}

// Retain takes the history off the list of Disposables.
func (h *History) Retain() error {
	return h.library.current(h.library.ring.TenantOf(h.key)).Update(func(tx *LedgerTx) error {
		tx.Delete(tableDisposable, "", string(h.id))
		return nil
	})
}
