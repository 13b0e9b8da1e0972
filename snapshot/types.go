package snapshot

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/journal"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/store"
)

// Kind is what a history is to its users.
type Kind string

// Each kind has its own names within a tenant.
const (
	Sandbox  Kind = "sandbox"
	Drive    Kind = "drive"
	Memories Kind = "memories"
)

// TranscriptVolume is where a sandbox keeps its transcript, among volumes that are otherwise named by route path.
const TranscriptVolume = "transcript"

// Name names a history.
type Name struct {
	Tenant string `cbor:"1,keyasint"`
	Kind   Kind   `cbor:"2,keyasint"`
	Name   string `cbor:"3,keyasint"`
}

func (n Name) String() string { return fmt.Sprintf("%s %q", n.Kind, n.Name) }

// ID is the opaque id of a history, a lineage or a snapshot.
type ID string

func randomID() ID { return ID(ref.NewID()) }

// newHistoryID starts with the owner, so that an id alone leads to its key and its stream.
func newHistoryID(owner keys.Owner) ID { return ID(owner.String()) + randomID() }

func (id ID) stream() (stream catalog.StreamID, owner keys.Owner, err error) {
	decoded, _ := hex.DecodeString(string(id))
	if len(decoded) != len(stream) {
		return stream, 0, fault.NotFound.Errorf("%q is not the id of a sandbox or a drive", id)
	}
	number, err := strconv.ParseUint(string(id[:len(id)/2]), 16, 64)
	return catalog.StreamID(decoded), keys.Owner(number), err
}

// isLedger reports whether a stream's id is that of an owner's own.
func (id ID) isLedger() bool { return strings.Trim(string(id[len(id)/2:]), "0") == "" }

// Link points to a snapshot of any history.
type Link struct {
	History  ID `cbor:"1,keyasint"`
	Snapshot ID `cbor:"2,keyasint"`
}

// Info describes a history as of its last record.
type Info struct {
	ID   ID   `cbor:"1,keyasint"`
	Name Name `cbor:"2,keyasint"`
	// User is empty for a history of the tenant.
	User    string    `cbor:"3,keyasint,omitempty"`
	Lineage ID        `cbor:"4,keyasint"`
	Origin  *Link     `cbor:"5,keyasint,omitempty"`
	Created time.Time `cbor:"6,keyasint"`
	Changed time.Time `cbor:"7,keyasint"`
	// Settings are the caller's own.
	Settings []byte `cbor:"8,keyasint,omitempty"`
	// Volumes has the last seal of each volume, by route path.
	Volumes map[string]store.State `cbor:"9,keyasint"`
	// Latest is the newest snapshot, if there is one.
	Latest ID `cbor:"10,keyasint,omitempty"`
	// Host is the id of the host whose branch of a shared volume this is.
	Host string `cbor:"30,keyasint,omitempty"`
}

// head is all that opening a history needs. Each record carries a whole one, so
// any record is a checkpoint.
type head struct {
	Info Info `cbor:"1,keyasint"`
	// Journals says where each volume's journal goes on from its seal.
	Journals map[string]journal.Position `cbor:"2,keyasint,omitempty"`
	// Parent is the snapshot that the live state comes from, and Unsaved says that it differs from Latest.
	Parent  *Link `cbor:"3,keyasint,omitempty"`
	Unsaved bool  `cbor:"4,keyasint,omitempty"`
	// Made numbers the snapshots, Kept counts those that remain, and no automatic one is numbered below Pruned.
	Made   uint64 `cbor:"5,keyasint,omitempty"`
	Kept   int    `cbor:"6,keyasint,omitempty"`
	Pruned uint64 `cbor:"7,keyasint,omitempty"`

	Descent descent `cbor:"20,keyasint"`
}

// Snapshot is an immutable state of a history's volumes.
type Snapshot struct {
	ID ID `cbor:"1,keyasint"`
	// Name is empty for an automatic snapshot.
	Name    string                 `cbor:"2,keyasint,omitempty"`
	Time    time.Time              `cbor:"3,keyasint"`
	Reason  string                 `cbor:"4,keyasint,omitempty"`
	Labels  map[string]string      `cbor:"5,keyasint,omitempty"`
	Parents []Link                 `cbor:"6,keyasint,omitempty"`
	Volumes map[string]store.State `cbor:"7,keyasint"`
	// Linked has the snapshots of other histories that were cut at the same instant, by route path.
	Linked   map[string]Link `cbor:"8,keyasint,omitempty"`
	Settings []byte          `cbor:"9,keyasint,omitempty"`
	// History is the one that it belongs to, and Number counts that history's snapshots from 1.
	History ID     `cbor:"10,keyasint"`
	Number  uint64 `cbor:"11,keyasint"`
	// For is the history whose capped snapshot caused this one. No other links to it, so it can go with that snapshot.
	For ID `cbor:"12,keyasint,omitempty"`
	// Ancestry includes the snapshot itself.
	Ancestry Ancestry `cbor:"20,keyasint,omitempty"`
	Picks    []Pick   `cbor:"21,keyasint,omitempty"`
	// Excluded has the paths that were left out. Only History.Snapshot fills it.
	Excluded []string `cbor:"-"`
}

func (s *Snapshot) link() *Link { return &Link{History: s.History, Snapshot: s.ID} }

// Owner returns whose an id is that starts with the owner's, as a history's does; or zero.
func (id ID) Owner() keys.Owner {
	_, owner, _ := id.stream()
	return owner
}
