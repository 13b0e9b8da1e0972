package snapshot

import (
	"github.com/dustin/go-humanize"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/store"
)

func bytesIn(volumes map[string]store.State) (bytes int64) {
	for _, state := range volumes {
		bytes += state.Bytes
	}
	return bytes
}

func charge(accounts []*store.Account, bytes int64) {
	for _, account := range accounts {
		account.Used.Add(bytes)
	}
}

func (l *Library) accountsOf(key *keys.Key) ([]*store.Account, error) {
	if l.options.UserQuota == 0 && l.options.TenantQuota == 0 {
		return nil, nil
	}
	l.naming.Lock()
	defer l.naming.Unlock()
	return l.accountsLocked(key)
}

// accountsLocked returns the quotas that an owner's volumes count against. An
// account starts from the recorded states, before any volume that counts against it is open.
func (l *Library) accountsLocked(key *keys.Key) (accounts []*store.Account, err error) {
	limits := map[*keys.Key]int64{l.ring.TenantOf(key): l.options.TenantQuota}
	if key.User != "" {
		limits[key] = l.options.UserQuota
	}
	for owner, limit := range limits {
		if limit == 0 {
			continue
		}
		if l.accounts[owner.Owner] == nil {
			l.accounts[owner.Owner] = &store.Account{Limit: limit}
			if err := l.recountLocked(owner); err != nil {
				delete(l.accounts, owner.Owner)
				return nil, err
			}
		}
		accounts = append(accounts, l.accounts[owner.Owner])
	}
	return accounts, nil
}

// recountLocked sets an owner's account, if it has one, to the bytes in its histories.
func (l *Library) recountLocked(owner *keys.Key) error {
	account := l.accounts[owner.Owner]
	if account == nil {
		return nil
	}
	infos, err := l.listOf(owner)
	if err != nil {
		return err
	}
	open := map[ID]*History{}
	for _, h := range l.openHistories() {
		open[h.id] = h
	}
	var used int64
	for _, info := range infos {
		for path, state := range info.Volumes {
			if h := open[info.ID]; h != nil && h.Volume(path) != nil {
				state.Bytes, _ = h.Volume(path).Usage()
			}
			used += state.Bytes
		}
	}
	account.Used.Store(used)
	return nil
}

// chargeLocked counts new histories against their owners' quotas, or refuses them.
func (l *Library) chargeLocked(specs []Spec) (refund func(), err error) {
	charged := map[*store.Account]int64{}
	for _, spec := range specs {
		accounts, err := l.accountsLocked(l.ring.Find(spec.Name.Tenant, spec.User))
		if err != nil {
			return nil, err
		}
		for _, account := range accounts {
			charged[account] += bytesIn(spec.Volumes)
		}
	}
	for account, bytes := range charged {
		if bytes > 0 && account.Used.Load()+bytes > account.Limit {
			return nil, fault.Refused.Errorf("%s more would pass the owner's quota of %s: remove a sandbox or a drive first",
				humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(account.Limit)))
		}
	}
	add := func(sign int64) {
		for account, bytes := range charged {
			account.Used.Add(sign * bytes)
		}
	}
	add(1)
	return func() { add(-1) }, nil
}
