package sandbox

import (
	"errors"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// reservations is the table, on the tenant's ledger, of the names that have artifacts. Each is in a box of its sandbox's.
const reservations = "reserved"

// Reservation keeps a sandbox's name from being reused while its artifacts exist.
type Reservation struct {
	Sandbox string
	History snapshot.ID
}

// checkFree says why a sandbox or a drive cannot be made under a name.
func (m *Manager) checkFree(tenant string, r ref.Ref) error {
	if err := ref.CheckName(string(r.Kind), r.Name); err != nil {
		return err
	}
	if _, err := m.library.Stat(nameOf(tenant, r)); err == nil {
		return fault.Conflict.Errorf("%s %q already exists; choose another name, or remove it with \"loam rm %s\"", r.Kind, r.Name, r)
	} else if !errors.Is(err, fault.NotFound) {
		return err
	}
	if r.Kind != ref.Sandbox {
		return nil
	}
	_, reserved, err := m.reservation(tenant, r.Name)
	if reserved {
		return fault.Conflict.Errorf("the name %q is reserved by a removed sandbox's artifacts; choose another, or free it with \"loam rm %s --artifacts\"", r.Name, r.Name)
	}
	return err
}

func (m *Manager) reservation(tenant, name string) (r Reservation, found bool, err error) {
	var box snapshot.Box
	if ledger := m.library.FindLedger(tenant, ""); ledger != nil {
		found, err = ledger.Get(reservations, "", name, &box)
	}
	return Reservation{name, box.ID}, found, err
}

// Reserve keeps a sandbox's name for it even once it is removed.
func (m *Manager) Reserve(tenant string, r Reservation) error {
	if _, found, err := m.reservation(tenant, r.Sandbox); found || err != nil {
		return err
	}
	box, err := m.library.Box(r.History, r.Sandbox)
	if err != nil {
		return err
	}
	return m.updateTenant(tenant, func(tx *snapshot.LedgerTx) { tx.Put(reservations, "", r.Sandbox, box) })
}

// Unreserve reverses Reserve, as the last step of a request with an outcome.
func (m *Manager) Unreserve(tenant, name string, once snapshot.Once, outcome any) error {
	if _, found, err := m.reservation(tenant, name); !found {
		return err
	}
	return m.updateTenant(tenant, func(tx *snapshot.LedgerTx) {
		tx.Delete(reservations, "", name)
		once.Note(tx, outcome)
	})
}

func (m *Manager) updateTenant(tenant string, update func(*snapshot.LedgerTx)) error {
	ledger, err := m.library.Ledger(tenant, "")
	if err != nil {
		return err
	}
	return ledger.Update(func(tx *snapshot.LedgerTx) error { update(tx); return nil })
}

// Reservations lists the names that a user's sandboxes reserve.
func (m *Manager) Reservations(tenant string, user *snapshot.Ledger) (names []string, err error) {
	ledger := m.library.FindLedger(tenant, "")
	if ledger == nil {
		return nil, nil
	}
	boxes, err := snapshot.Facts[snapshot.Box](ledger, reservations, "")
	for i := 0; i < len(boxes) && err == nil; i++ {
		if user.Owns(boxes[i].ID) {
			names = append(names, "")
			err = m.library.Unbox(boxes[i], &names[len(names)-1])
		}
	}
	return names, err
}

// HistoryOf returns the id of a sandbox, or of the removed one that reserves its name.
func (m *Manager) HistoryOf(tenant, name string) (snapshot.ID, error) {
	if r, found, err := m.reservation(tenant, name); found || err != nil {
		return r.History, err
	}
	id, err := m.library.Find(sandboxName(tenant, name))
	return id, explainMissing(err, ref.Ref{Kind: ref.Sandbox, Name: name})
}

// userOf returns the user of a sandbox, or of the removed one that reserves its name.
func (m *Manager) userOf(tenant, name string) (string, error) {
	id, err := m.HistoryOf(tenant, name)
	if err != nil {
		return "", err
	}
	ledger, err := m.library.OwnerLedger(tenant, id)
	if err != nil {
		return "", err
	}
	return ledger.User(), nil
}
