// Package artifact publishes files of sandboxes as named, versioned, immutable
// artifacts. They are kept on their user's ledger, so they outlive the sandbox.
package artifact

import (
	"cmp"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// Tables of a user's ledger.
const (
	versionTable = "artifact"        // Group: the sandbox. Key: versionKey. Value: record.
	newestTable  = "artifact-newest" // Group: the sandbox. Key: the name. Value: pointer.
	idTable      = "artifact-id"     // Key: the id. Value: pointer.
	insideTable  = "artifact-inside" // Key: the sandbox. Value: how many versions it promoted itself.
)

const contentPath = "/content"

type record struct {
	Artifact client.Artifact `cbor:"artifact"`
	Content  store.State     `cbor:"content"` // A volume with the file at contentPath.
}

type pointer struct {
	Sandbox string `cbor:"sandbox"`
	Name    string `cbor:"name"`
	Version int    `cbor:"version"`
}

func (p pointer) versionKey() string { return strconv.Itoa(p.Version) + "/" + p.Name }

// Store holds the artifacts of a home. It is safe for concurrent use.
type Store struct {
	library   *snapshot.Library
	sandboxes *sandbox.Manager
}

// NewStore returns the store of a library's artifacts.
func NewStore(library *snapshot.Library, sandboxes *sandbox.Manager) *Store {
	return &Store{library: library, sandboxes: sandboxes}
}

// ledgerOf returns the ledger that has a sandbox's artifacts.
func (s *Store) ledgerOf(tenant, name string) (*snapshot.Ledger, error) {
	if err := ref.CheckName(string(ref.Sandbox), name); err != nil {
		return nil, err
	}
	user, err := s.sandboxes.UserOf(tenant, name)
	if err != nil {
		return nil, err
	}
	return s.library.Ledger(tenant, user)
}

func scan[T any](ledger *snapshot.Ledger, table, group string) (all []T, err error) {
	err = ledger.Scan(table, group, func(decode func(any) error) error {
		all = append(all, *new(T))
		return decode(&all[len(all)-1])
	})
	return all, err
}

// List returns the newest version of each artifact of a sandbox, or with no
// sandbox of all a user's.
func (s *Store) List(tenant, name, user string) ([]client.Artifact, error) {
	names := []string{name}
	if (name == "") == (user == "") {
		return nil, fault.Usage.Errorf("name a sandbox or a user whose artifacts to list, and not both")
	}
	if user != "" {
		reservations, err := s.sandboxes.Reservations(tenant)
		if err := cmp.Or(ref.CheckUser(user), err); err != nil {
			return nil, err
		}
		names = nil
		for _, r := range reservations {
			if r.User == user {
				names = append(names, r.Sandbox)
			}
		}
	}
	list := []client.Artifact{}
	for _, name := range names {
		newest, err := s.newest(tenant, name)
		if err != nil {
			return nil, err
		}
		list = append(list, newest...)
	}
	slices.SortFunc(list, func(a, b client.Artifact) int {
		return cmp.Or(strings.Compare(a.Sandbox, b.Sandbox), strings.Compare(a.Name, b.Name))
	})
	return list, nil
}

func (s *Store) newest(tenant, name string) (list []client.Artifact, err error) {
	ledger, err := s.ledgerOf(tenant, name)
	if err != nil {
		return nil, err
	}
	pointers, err := scan[pointer](ledger, newestTable, name)
	if err != nil {
		return nil, err
	}
	for _, p := range pointers {
		r, err := load(ledger, p)
		if err != nil {
			return nil, err
		}
		list = append(list, r.Artifact)
	}
	return list, nil
}

// load reads the version that p names, or with version 0 the newest.
func load(ledger *snapshot.Ledger, p pointer) (r record, err error) {
	var newest pointer
	found, err := ledger.Get(newestTable, p.Sandbox, p.Name, &newest)
	if err != nil {
		return r, err
	} else if !found {
		return r, fault.NotFound.Errorf("sandbox %q has no artifact %.300q; \"loam artifact list %s\" shows what it has", p.Sandbox, p.Name, p.Sandbox)
	}
	p.Version = cmp.Or(p.Version, newest.Version)
	if found, err = ledger.Get(versionTable, p.Sandbox, p.versionKey(), &r); err == nil && !found {
		err = fault.NotFound.Errorf("artifact %q has no version %d; its versions run from 1 to %d", p.Name, p.Version, newest.Version)
	}
	return r, err
}

// Open returns a version of an artifact and its bytes. An id is looked for
// among the artifacts of want's sandbox, or if it has none of the whole tenant.
func (s *Store) Open(tenant string, want client.ArtifactRef) (client.Artifact, *io.SectionReader, error) {
	r, err := s.find(tenant, want)
	if err != nil {
		return client.Artifact{}, nil, err
	}
	content, err := s.content(r.Content)
	return r.Artifact, content, err
}

func (s *Store) find(tenant string, want client.ArtifactRef) (record, error) {
	switch {
	case want.ID != "" && want.Name == "" && want.Version == 0:
		return s.findID(tenant, want)
	case want.ID != "" || want.Sandbox == "" || want.Name == "":
		return record{}, fault.Usage.Errorf("name an artifact by its id alone, or by sandbox and name with an optional version")
	}
	ledger, err := s.ledgerOf(tenant, want.Sandbox)
	if err != nil {
		return record{}, err
	}
	return load(ledger, pointer{want.Sandbox, want.Name, want.Version})
}

func (s *Store) findID(tenant string, want client.ArtifactRef) (record, error) {
	reservations, err := s.sandboxes.Reservations(tenant)
	if err != nil {
		return record{}, err
	}
	searched := map[string]bool{}
	for _, r := range reservations {
		if searched[r.User] || want.Sandbox != "" && r.Sandbox != want.Sandbox {
			continue
		}
		searched[r.User] = true
		ledger, err := s.library.Ledger(tenant, r.User)
		if err != nil {
			return record{}, err
		}
		var p pointer
		if found, err := ledger.Get(idTable, "", want.ID, &p); err != nil {
			return record{}, err
		} else if found && (want.Sandbox == "" || p.Sandbox == want.Sandbox) {
			return load(ledger, p)
		}
	}
	return record{}, fault.NotFound.Errorf("no artifact has that id; give an id from \"loam artifact list\", or a sandbox and a name")
}

func (s *Store) content(state store.State) (*io.SectionReader, error) {
	volume := s.library.View(state)
	attr, err := volume.Resolve(contentPath, false)
	if err != nil {
		return nil, err
	}
	if attr.Mode&syscall.S_IFMT != syscall.S_IFREG {
		return nil, fault.Conflict.Errorf("the file was replaced while it was being promoted; try again")
	}
	return volume.Reader(attr), nil
}

// RemoveWith removes a sandbox together with its artifacts, and returns how many versions went.
func (s *Store) RemoveWith(tenant string, r ref.Ref) (removed int, err error) {
	if r.Kind != ref.Sandbox || r.Snapshot != "" {
		return 0, fault.Usage.Errorf("only a whole sandbox has artifacts; leave out --artifacts")
	}
	err = s.sandboxes.RemoveReserved(tenant, r, func(user string) error {
		ledger, err := s.library.Ledger(tenant, user)
		if err != nil {
			return err
		}
		records, err := scan[record](ledger, versionTable, r.Name)
		if err != nil {
			return err
		}
		removed = len(records)
		return ledger.Update(func(tx *snapshot.LedgerTx) error {
			tx.Delete(insideTable, "", r.Name)
			for _, each := range records {
				a := each.Artifact
				tx.Delete(versionTable, a.Sandbox, pointer{a.Sandbox, a.Name, a.Version}.versionKey())
				tx.Delete(newestTable, a.Sandbox, a.Name)
				tx.Delete(idTable, "", a.ID)
			}
			return nil
		})
	})
	return removed, err
}
