package artifact

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// Tables of a user's or a tenant's ledger.
const (
	recordTable  = "artifact"         // by id: a record
	seriesTable  = "artifact name"    // by shelf and name: a series
	versionTable = "artifact version" // by shelf and name, and version: an entry
	madeTable    = "artifact made"    // by sandbox id and name: the id of the last version that it made
	insideTable  = "artifact inside"  // by sandbox id: how many versions it promoted itself
)

const maxName = 1024

// A record is one version.
type record struct {
	Artifact client.Artifact `cbor:"1,keyasint"`
	// Content is a volume with contentPath, and for a directory manifestPath.
	Content store.State `cbor:"2,keyasint"`
	Proof   []byte      `cbor:"3,keyasint"`
	// Source has the producer's id, and the snapshot if there was one.
	Source   snapshot.Link `cbor:"4,keyasint"`
	Position int64         `cbor:"5,keyasint,omitempty"` // Of the transcript.
	Pinned   bool          `cbor:"6,keyasint,omitempty"`
	Layout   layout        `cbor:"7,keyasint"`
	Turn     string        `cbor:"8,keyasint,omitempty"`
	// Number is that of the snapshot, which places it in the history even once it has expired.
	Number uint64 `cbor:"9,keyasint,omitempty"`
}

// A series is the versions of one name. It stays when they have all gone, so that no number is used again.
type series struct {
	Name   string `cbor:"1,keyasint"`
	Last   int    `cbor:"2,keyasint"`
	Newest string `cbor:"3,keyasint,omitempty"` // The id of the highest version that remains.
}

type entry struct {
	Version int    `cbor:"1,keyasint"`
	ID      string `cbor:"2,keyasint"`
}

// A shelf is the artifacts of one scope. A sandbox's is named by its id, so a later sandbox of its name starts with none.
type shelf struct {
	ledger *snapshot.Ledger
	group  string
}

func (p producer) shelf(scope client.Scope) shelf {
	switch scope {
	case client.ScopeTenant:
		return shelf{p.shared, string(scope)}
	case client.ScopeUser:
		return shelf{p.personal, string(scope)}
	}
	return shelf{p.personal, string(p.id)}
}

func shelfOf(ledger *snapshot.Ledger, r *record) shelf {
	return producer{id: r.Source.History, personal: ledger, shared: ledger}.shelf(r.Artifact.Scope)
}

// splitName returns the scope that a name's prefix gives, and the rest.
func splitName(name string) (client.Scope, string) {
	prefix, rest, found := strings.Cut(name, ":")
	if scope := client.Scope(prefix); found && (scope == client.ScopeUser || scope == client.ScopeTenant) {
		return scope, rest
	}
	return client.ScopeSandbox, name
}

func scopeOf(name string) client.Scope {
	scope, _ := splitName(name)
	return scope
}

func checkName(name string) error {
	if _, rest := splitName(name); rest == "" || !ref.IsText(rest, maxName) {
		return fault.Usage.Errorf("invalid artifact name %.140q; use 1 to %d bytes of printable text", name, maxName)
	}
	return nil
}

func (sh shelf) versionGroup(name string) string { return sh.group + "/" + name }

func (sh shelf) series() ([]series, error) {
	return snapshot.Facts[series](sh.ledger, seriesTable, sh.group)
}

func (sh shelf) isEmpty() (bool, error) {
	all, err := sh.series()
	return !slices.ContainsFunc(all, func(s series) bool { return s.Newest != "" }), err
}

// entries returns a name's versions, oldest first.
func (sh shelf) entries(name string) ([]entry, error) {
	entries, err := snapshot.Facts[entry](sh.ledger, versionTable, sh.versionGroup(name))
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.Version, b.Version) })
	return entries, err
}

// load returns nil if the id has no record, as when another request has just removed it.
func load(ledger *snapshot.Ledger, id string) (*record, error) {
	r := new(record)
	if found, err := ledger.Get(recordTable, "", id, r); !found || err != nil {
		return nil, err
	}
	return r, nil
}

func loadAll(ledger *snapshot.Ledger, ids []string) (records []*record, err error) {
	for _, id := range ids {
		if r, err := load(ledger, id); err != nil {
			return nil, err
		} else if r != nil {
			records = append(records, r)
		}
	}
	return records, nil
}

// versions returns a name's records, oldest first.
func (sh shelf) versions(name string) ([]*record, error) {
	entries, err := sh.entries(name)
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(entries))
	for i, e := range entries {
		ids[i] = e.ID
	}
	return loadAll(sh.ledger, ids)
}

// version returns one version of a name, with 0 the newest, or nil.
func (sh shelf) version(name string, version int) (*record, error) {
	var s series
	var e entry
	var err error
	if version == 0 {
		_, err = sh.ledger.Get(seriesTable, sh.group, name, &s)
	} else {
		_, err = sh.ledger.Get(versionTable, sh.versionGroup(name), strconv.Itoa(version), &e)
	}
	if err != nil {
		return nil, err
	}
	return load(sh.ledger, cmp.Or(s.Newest, e.ID))
}

// newest returns the newest version of each name.
func (sh shelf) newest() ([]*record, error) {
	all, err := sh.series()
	if err != nil {
		return nil, err
	}
	ids := make([]string, len(all))
	for i, s := range all {
		ids[i] = s.Newest
	}
	return loadAll(sh.ledger, ids)
}

// nextVersion returns the number that add must be given next.
func (sh shelf) nextVersion(tx *snapshot.LedgerTx, name string) (int, error) {
	var s series
	_, err := tx.Get(seriesTable, sh.group, name, &s)
	return s.Last + 1, err
}

func (sh shelf) add(tx *snapshot.LedgerTx, r *record) {
	a := &r.Artifact
	tx.Put(recordTable, "", a.ID, r)
	tx.Put(seriesTable, sh.group, a.Name, series{Name: a.Name, Last: a.Version, Newest: a.ID})
	tx.Put(versionTable, sh.versionGroup(a.Name), strconv.Itoa(a.Version), entry{a.Version, a.ID})
	tx.Put(madeTable, string(r.Source.History), a.Name, a.ID)
	if r.Pinned {
		r.Source.PinFor(tx, a.ID)
	}
}

// drop removes the versions of a name that goes picks, and returns their numbers.
func (sh shelf) drop(tx *snapshot.LedgerTx, name string, goes func(*record) bool) (gone []int, err error) {
	records, err := sh.versions(name)
	if err != nil {
		return nil, err
	}
	var s series
	if found, err := tx.Get(seriesTable, sh.group, name, &s); !found || err != nil {
		return nil, err
	}
	s.Newest = ""
	losers, lastKept := map[snapshot.ID]bool{}, map[snapshot.ID]string{} // By producer.
	for _, r := range records {
		a := &r.Artifact
		if !goes(r) {
			s.Newest, lastKept[r.Source.History] = a.ID, a.ID
			continue
		}
		gone, losers[r.Source.History] = append(gone, a.Version), true
		tx.Delete(recordTable, "", a.ID)
		tx.Delete(versionTable, sh.versionGroup(name), strconv.Itoa(a.Version))
		if r.Pinned {
			r.Source.UnpinFor(tx, a.ID)
		}
	}
	for loser := range losers {
		if id := lastKept[loser]; id != "" {
			tx.Put(madeTable, string(loser), name, id)
		} else {
			tx.Delete(madeTable, string(loser), name)
		}
	}
	tx.Put(seriesTable, sh.group, name, s)
	return gone, nil
}
