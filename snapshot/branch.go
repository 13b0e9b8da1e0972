package snapshot

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

// With a remote, each host has its own branch of a shared volume, such as a user's memories: a
// history that only it writes. What all hosts have agreed on is a numbered fact on the owner's ledger.
const tableAgreed = "agreed" // by kind and name: the newest agreement

const sharedVolume = "/"

type agreement struct {
	Version  uint64      `cbor:"1,keyasint"`
	State    store.State `cbor:"2,keyasint"`
	Settings []byte      `cbor:"3,keyasint,omitempty"` // for a new branch
}

// sharedBy reports whether a name is that of a volume that many sandboxes write to, and whose it is.
func (n Name) sharedBy() (user string, shared bool) {
	if n.Kind == Memories {
		return n.Name, true
	}
	_, user, _ = strings.Cut(n.Name, "//")
	return user, n.Kind == Drive && strings.HasPrefix(n.Name, "/")
}

// isBranched reports whether each host has its own history of a name.
func (l *Library) isBranched(name Name) bool {
	if l.remote == nil {
		return false
	}
	_, shared := name.sharedBy()
	return shared
}

// filing returns the group and the key of the facts about a name. The branches of one name are a group.
func (l *Library) filing(name Name) (group, key string) {
	if l.isBranched(name) {
		return string(name.Kind) + "\x00" + name.Name, l.remote.Self.ID
	}
	return string(name.Kind), name.Name
}

// isForeign reports whether a history is another host's branch.
func (l *Library) isForeign(info Info) bool { return info.Host != "" && info.Host != l.remote.Self.ID }

func (l *Library) agreed(name Name) (newest agreement, err error) {
	user, _ := name.sharedBy()
	if ledger := l.FindLedger(name.Tenant, user); ledger != nil {
		_, err = ledger.Get(tableAgreed, string(name.Kind), name.Name, &newest)
	}
	return newest, err
}

// branchOff starts the first head of a shared volume from the newest agreement.
func (l *Library) branchOff(first *head) error {
	if !l.isBranched(first.Info.Name) {
		return nil
	}
	newest, err := l.agreed(first.Info.Name)
	if first.Info.Host = l.remote.Self.ID; newest.Version > 0 {
		first.Info.Volumes[sharedVolume], first.Descent.Agreed = newest.State, &newest
	}
	return err
}

// findOrBranch is find, and makes this host's branch of a shared volume that other hosts have.
func (l *Library) findOrBranch(name Name) (ID, error) {
	id, missing := l.find(name)
	if !l.isBranched(name) || !errors.Is(missing, fault.NotFound) {
		return id, missing
	}
	newest, err := l.agreed(name)
	if err != nil || newest.Version == 0 {
		return "", cmp.Or(err, missing)
	}
	user, _ := name.sharedBy()
	err = l.Create(Spec{Name: name, User: user, Settings: newest.Settings, Volumes: map[string]store.State{}})
	if err != nil && !errors.Is(err, fault.Conflict) {
		return "", err
	}
	return l.find(name)
}

// BranchMemories starts to make this host's branch of the memories of a sandbox's user, if it has
// none, so that those round trips overlap the sandbox's own. Whoever needs the branch meets any failure again.
func (l *Library) BranchMemories(sandbox Name) (wait func()) {
	var work sync.WaitGroup
	if l.remote == nil {
		return work.Wait
	}
	id, _ := l.find(sandbox)
	_, owner, err := id.stream()
	if err != nil {
		return work.Wait
	}
	key, err := l.ring.Of(owner)
	if err != nil {
		return work.Wait
	}
	name := Name{Tenant: key.Tenant, Kind: Memories, Name: key.User}
	if _, err := l.find(name); errors.Is(err, fault.NotFound) {
		work.Go(func() {
			if h, err := l.Acquire(name); err == nil {
				h.Release()
			}
		})
	}
	return work.Wait
}

// NamedElsewhere returns, newest first, the named snapshots of the other hosts' branches.
func (h *History) NamedElsewhere() (named []Snapshot, err error) {
	l, name := h.library, h.Info().Name
	if !l.isBranched(name) {
		return nil, nil
	}
	group, _ := l.filing(name)
	branches, err := Facts[ID](l.FindLedger(name.Tenant, ""), tableName, group)
	if err != nil {
		return nil, err
	}
	var adding sync.Mutex
	err = inParallel(slices.DeleteFunc(branches, func(id ID) bool { return id == h.id }), func(id ID) error {
		other, err := l.referenceLastSeen(id)
		if err != nil {
			return err
		}
		defer other.unreference()
		all, err := other.Log()
		adding.Lock()
		defer adding.Unlock()
		named = append(named, slices.DeleteFunc(all, func(s Snapshot) bool { return s.Name == "" })...)
		return err
	})
	slices.SortFunc(named, func(a, b Snapshot) int { return b.Time.Compare(a.Time) })
	return named, err
}
