package keys

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/zeebo/blake3"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/wire"
)

// An owner is erased in two steps. Revoke makes its key unusable, for good. The key stays on disk
// until Destroy, as the mark that its data is yet to be removed.

const (
	erasedFile = "erased"
	// shredSuffix makes a key's file pass for an unfinished one, which a start shreds unread.
	shredSuffix = ".shred" + disk.TemporarySuffix
)

var erasedFormat = disk.Format{Name: "list of erased owners", Magic: "loamers", Version: 1}

// ErrErased is the failure of any use of an owner that has been erased.
var ErrErased = fault.NotFound.Errorf("its owner has been erased")

// Erased reports whether the key has been revoked. Nothing may be stored under it then.
func (k *Key) Erased() bool { return k.erased.Load() }

func encodeErased(owners []Owner) []byte {
	content := erasedFormat.Header()
	for _, owner := range owners {
		content = binary.BigEndian.AppendUint64(content, uint64(owner))
	}
	check := blake3.Sum256(content)
	return append(content, check[:8]...)
}

func (r *Ring) loadErased() error {
	content, err := r.dir.ReadFile(erasedFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err == nil {
		err = erasedFormat.Check(r.dir.Path(erasedFile), content)
	}
	if err != nil {
		return err
	}
	var owners []Owner
	for rest := content[disk.HeaderSize:]; len(rest) >= 16; rest = rest[8:] {
		owners = append(owners, Owner(binary.BigEndian.Uint64(rest)))
	}
	if !slices.Equal(content, encodeErased(owners)) {
		return fault.Damaged.Errorf("%s is damaged: put it back from a backup", r.dir.Path(erasedFile))
	}
	for _, owner := range owners {
		r.erased[owner] = true
	}
	return nil
}

// Erased reports whether an owner has been revoked, whether or not its key was ever here.
func (r *Ring) Erased(owner Owner) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.erased[owner]
}

// ErasedOwners returns every owner that has been revoked.
func (r *Ring) ErasedOwners() []Owner {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Sorted(maps.Keys(r.erased))
}

// Revoke durably ends the use of owners' keys, and with a tenant's those of its users.
func (r *Ring) Revoke(owners ...Owner) error {
	r.making.Lock()
	defer r.making.Unlock()
	return r.revokeLocked(owners)
}

// revokeLocked needs making.
func (r *Ring) revokeLocked(owners []Owner) error {
	// Every look at the bucket gives all the owners again.
	if owners = slices.DeleteFunc(slices.Clone(owners), r.Erased); len(owners) == 0 {
		return nil
	}
	after := slices.Concat(r.ErasedOwners(), owners)
	for _, key := range r.All() {
		if slices.Contains(owners, key.tenantOwner) {
			after = append(after, key.Owner)
		}
	}
	slices.Sort(after)
	after = slices.Compact(after)
	if err := r.dir.Publish(erasedFile, encodeErased(after)); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, owner := range after {
		if r.erased[owner] = true; r.byOwner[owner] != nil {
			r.fileLocked(r.byOwner[owner])
		}
	}
	return nil
}

// Revoked returns the key of a name, if it has been revoked and not yet destroyed.
func (r *Ring) Revoked(tenant, user string) *Key {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.revoked[ownerName{tenant, user}]
}

// AllRevoked returns the keys that are yet to be destroyed, users' before tenants'.
func (r *Ring) AllRevoked() []*Key {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.SortedFunc(maps.Values(r.revoked), func(a, b *Key) int { return strings.Compare(b.User, a.User) })
}

// Destroy deletes a revoked key, from the escrow and from here. Its name is then free for a new owner.
func (r *Ring) Destroy(key *Key) error {
	file := r.fileOf(key.Tenant, key.User)
	if r.escrow != nil {
		if err := r.withdraw(key, file); err != nil {
			return err
		}
	}
	r.making.Lock()
	defer r.making.Unlock()
	if err := r.dir.Rename(file, file+shredSuffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := errors.Join(r.dir.Sync(), r.shredLeftovers()); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.revoked, ownerName{key.Tenant, key.User})
	r.signalLocked()
	return nil
}

// shredLeftovers overwrites and deletes the files that are not, or no longer, keys. It needs making.
func (r *Ring) shredLeftovers() error {
	names, err := r.dir.Names()
	for _, name := range names {
		if err != nil || !strings.HasSuffix(name, disk.TemporarySuffix) {
			continue
		}
		// Where the filesystem writes in place, that leaves no copy in its free space.
		size, _ := r.dir.Size(name)
		if file, failure := r.dir.Open(name); failure == nil {
			_, _ = file.WriteAt(make([]byte, size), 0)
			_, _ = file.Sync(), file.Close()
		}
		err = errors.Join(r.dir.Remove(name), r.dir.Sync())
	}
	return err
}

// Held returns the owners whose keys are here, revoked ones too, and a channel that is closed when that changes.
func (r *Ring) Held() (owners []Owner, changed <-chan struct{}) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	owners = slices.Collect(maps.Keys(r.byOwner))
	for _, key := range r.revoked {
		owners = append(owners, key.Owner)
	}
	slices.Sort(owners)
	return owners, r.changed
}

func (r *Ring) signalLocked() {
	close(r.changed)
	r.changed = make(chan struct{})
}

// OfName returns a key that takes both the master key and a name to derive. What it seals tells nothing to whoever lacks the name.
func (r *Ring) OfName(tenant, user string) *Key {
	secret := r.master.Hash(wire.AppendText(wire.AppendText([]byte("name"), tenant), user))
	return newKey(secret[:])
}
