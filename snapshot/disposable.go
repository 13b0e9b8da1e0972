package snapshot

import "cmp"

// Disposable histories have a list of their own, so that a start need not look at every other.
const tableDisposable = "history disposable" // by id: the name

// Disposables describes this host's disposable histories, and perhaps a few others.
// What cannot be read does not hide the rest.
func (l *Library) Disposables() (all []Info, err error) {
	tenants, err := l.Tenants()
	for _, tenant := range tenants {
		infos, failure := l.disposablesOf(tenant)
		all, err = append(all, infos...), cmp.Or(err, failure)
	}
	return all, err
}

func (l *Library) disposablesOf(tenant string) (infos []Info, err error) {
	if l.remote != nil {
		return l.Own(tenant) // The list has other hosts' too.
	}
	names, err := Facts[Name](l.FindLedger(tenant, ""), tableDisposable, "")
	for _, name := range names {
		if info, failure := l.Stat(name); failure == nil {
			infos = append(infos, info)
		} else {
			err = failure
		}
	}
	return infos, err
}

// Retain takes the history off the list of Disposables.
func (h *History) Retain() error {
	return h.library.FindLedger(h.key.Tenant, "").Update(func(tx *LedgerTx) error {
		tx.Delete(tableDisposable, "", string(h.id))
		return nil
	})
}
