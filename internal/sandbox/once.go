package sandbox

import (
	"context"
	"slices"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// Requests that make names or mounts keep their receipts in the tenant's ledger. No
// record can commit a mount, so those note how far they got, and a retry does the rest.

// opened is the receipt of a create, a mount or an attach.
type opened struct {
	Source    client.Source `cbor:"1,keyasint"`
	SettingUp bool          `cbor:"2,keyasint,omitempty"` // If the setup fails the sandbox goes, and a retry starts over.
	Mount     string        `cbor:"3,keyasint,omitempty"` // Its id, once it is up.
}

// closed is the receipt of an unmount.
type closed struct {
	Mounts []string          `cbor:"1,keyasint"`
	Result *client.Unmounted `cbor:"2,keyasint,omitempty"` // Nil until they have all ended.
}

func recall[T any](m *Manager, tenant string, once snapshot.Once) (outcome T, found bool, err error) {
	if once == "" {
		return outcome, false, nil
	}
	ledger, err := m.library.Ledger(tenant, "")
	if err != nil {
		return outcome, false, err
	}
	return snapshot.Recall[T](once, ledger)
}

// note commits a receipt by itself.
func (m *Manager) note(tenant string, once snapshot.Once, outcome any) error {
	if once == "" {
		return nil
	}
	ledger, err := m.library.Ledger(tenant, "")
	if err != nil {
		return err
	}
	return ledger.Update(func(tx *snapshot.LedgerTx) error {
		once.Note(tx, outcome)
		return nil
	})
}

// born is the receipt that goes with a fresh sandbox's birth.
func (req request) born() opened {
	receipt := opened{Source: client.SourceFresh, SettingUp: len(req.manifest.Setup) > 0}
	if req.from != nil {
		receipt.Source = client.SourceSnapshot
	}
	return receipt
}

// createdBefore reports whether an earlier attempt of req made its sandbox. The caller has the name lock.
func (m *Manager) createdBefore(req request) (bool, error) {
	first, found, err := recall[opened](m, req.tenant, req.once)
	if found && first.SettingUp {
		_, missing := m.library.Stat(nameOf(req.tenant, req.ref))
		found = missing == nil
	}
	return found, err
}

// mountedBefore describes the mount that an earlier attempt made, as it is shown at dir.
func (m *Manager) mountedBefore(ctx context.Context, first opened, dir string) (client.Mount, error) {
	same := m.mountsWhere(func(mt *mounted) bool { return mt.ID == first.Mount })
	if len(same) == 0 {
		return client.Mount{}, fault.Conflict.Errorf("the mount that this idempotency key made has ended since; mount again with a new key")
	}
	exposed, shown := same[0].Dirs[dir]
	if !shown {
		exposed = same[0].Exposed
	}
	return same[0].describe(ctx, first.Source, exposed), nil
}

// finishUnmount ends what is left of the mounts that an unmount set out to end. The caller has the name lock.
func (m *Manager) finishUnmount(tenant string, r ref.Ref, ids []string, once snapshot.Once) (result client.Unmounted, err error) {
	left := m.mountsWhere(func(mt *mounted) bool { return slices.Contains(ids, mt.ID) })
	if len(left) == 0 {
		result, err = m.snapshotUnmounted(tenant, r)
	}
	for _, mt := range left {
		if result, err = m.unmount(mt); err != nil {
			break
		}
	}
	if err != nil {
		return result, err
	}
	noted := result
	noted.Unmerged = nil // It names the user, and the tenant's records outlast an erasure.
	return result, m.note(tenant, once, closed{ids, &noted})
}

// snapshotUnmounted takes the snapshot that a worker may have died before taking.
func (m *Manager) snapshotUnmounted(tenant string, r ref.Ref) (client.Unmounted, error) {
	result := client.Unmounted{StillShared: []string{}}
	if r.Snapshot != "" {
		return result, nil
	}
	st, err := m.open(tenant, r)
	if fault.KindOf(err) == fault.NotFound {
		return result, nil // It was ephemeral.
	} else if err != nil {
		return result, err
	}
	defer st.close()
	snap, err := st.take(snapshot.Request{Reason: reasonUnmount, IfChanged: true})
	if result.Snapshot = string(snap.ID); err != nil {
		return result, err
	}
	return result, st.leave()
}
