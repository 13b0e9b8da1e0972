package snapshot

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/fault"
)

const (
	tableSnapshot = "snapshot"       // by number
	tableAlias    = "snapshot alias" // by id and by name: the number

	latest = "latest"
)

// ReasonRequest marks a snapshot that was asked for as such.
const ReasonRequest = "request"

// ReasonTurn marks the snapshot that ends an agent's turn, and names the newest such one.
const ReasonTurn = "turn"

// getter is a book, or a transaction on one.
type getter interface {
	Get(table, group, key string, value any) (bool, error)
}

func numberKey(number uint64) string { return strconv.FormatUint(number, 10) }

func (s *Snapshot) aliases() []string {
	if s.Name == "" {
		return []string{string(s.ID)}
	}
	return []string{string(s.ID), s.Name}
}

func (next *head) add(tx *catalog.Tx, s *Snapshot) {
	next.Made++
	next.Kept++
	s.Number, next.Info.Latest = next.Made, s.ID
	s.Ancestry, s.Picks = next.Descent.Ancestry.extend(s.History, s.Number), next.Descent.Picks
	if next.Descent.Merged != nil {
		s.Parents = append(s.Parents, *next.Descent.Merged)
	}
	next.Descent.Ancestry, next.Descent.Merged = s.Ancestry, nil
	tx.Put(tableSnapshot, "", numberKey(s.Number), s)
	for _, alias := range s.aliases() {
		tx.Put(tableAlias, "", alias, s.Number)
	}
}

func (next *head) remove(tx *catalog.Tx, s *Snapshot) error {
	next.Kept--
	tx.Delete(tableSnapshot, "", numberKey(s.Number))
	for _, alias := range s.aliases() {
		tx.Delete(tableAlias, "", alias)
	}
	if next.Info.Latest != s.ID {
		return nil
	}
	newest, _, err := back(tx, next.Made, latest, 0)
	next.Info.Latest, next.Unsaved = newest.ID, true
	return err
}

// back returns the snapshot that is a number of steps before the newest. From ReasonTurn only turns count.
func back(book getter, made uint64, from string, steps uint64) (Snapshot, bool, error) {
	for number := made; number > steps; number-- {
		var s Snapshot
		found, err := book.Get(tableSnapshot, "", numberKey(number), &s)
		found = found && (from == latest || s.Reason == from)
		if err != nil || (found && steps == 0) {
			return s, found, err
		}
		if found {
			steps--
		}
	}
	return Snapshot{}, false, nil
}

// aliased returns the snapshot of an id or a name.
func aliased(book getter, alias string) (s Snapshot, found bool, err error) {
	var number uint64
	if found, err = book.Get(tableAlias, "", alias, &number); found && err == nil {
		found, err = book.Get(tableSnapshot, "", numberKey(number), &s)
	}
	return s, found, err
}

// Resolve finds a snapshot by name, by id, or as "latest", "latest~N", "turn" or "turn~N".
func (h *History) Resolve(ref string) (s Snapshot, err error) {
	current, found := h.head.Load(), false
	if base, count, relative := strings.Cut(ref, "~"); base == latest || base == ReasonTurn {
		var steps uint64
		if steps, err = strconv.ParseUint(count, 10, 64); relative && err != nil {
			return s, fault.Usage.Errorf("%q is not a snapshot: write %s~1 for the one before the newest", ref, base)
		}
		s, found, err = back(h.book, current.Made, base, steps)
	} else {
		s, found, err = aliased(h.book, ref)
	}
	if err == nil && (!found || !h.library.consulted.note(s.ID)) {
		err = fault.NotFound.Errorf("%s %q has no snapshot %q: loam log lists them", current.Info.Name.Kind, current.Info.Name.Name, ref)
	}
	return s, err
}

// Log returns the snapshots, newest first.
func (h *History) Log() ([]Snapshot, error) {
	var all []Snapshot
	err := h.book.Scan(tableSnapshot, "", func(decode func(any) error) error {
		all = append(all, Snapshot{})
		return decode(&all[len(all)-1])
	})
	slices.SortFunc(all, func(a, b Snapshot) int { return cmp.Compare(b.Number, a.Number) })
	return all, err
}

// RemoveSnapshot removes one snapshot. Forks of it go on. Its receipt has no outcome.
func (h *History) RemoveSnapshot(id ID, once Once) error {
	release, err := h.Claim()
	if err != nil {
		return err
	}
	defer release()
	h.mu.Lock()
	defer h.mu.Unlock()
	s, err := h.Resolve(string(id))
	if err != nil {
		return err
	}
	next := h.nextHead()
	return h.commitLocked(next, func(tx *catalog.Tx) error {
		once.Note(tx, nil)
		return next.remove(tx, &s)
	})
}
