package keys

import (
	"bytes"
	"errors"
	"io/fs"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
)

const parallelFetches = 16

// Escrow keeps wrapped keys for all hosts.
type Escrow interface {
	// Fetch returns what has a name, or nil.
	Fetch(name string) ([]byte, error)
	// Deposit stores content unless the name is taken, and returns what has the name then.
	Deposit(name string, content []byte) ([]byte, error)
	// Replace stores content in place of what has a name.
	Replace(name string, content []byte) error
	// Sizes returns the size of all below a prefix, by name without that.
	Sizes(prefix string) (map[string]int64, error)
	// Shred deletes every version of what has a name, or with keepCurrent the old ones.
	Shred(name string, keepCurrent bool) error
}

// A key is in escrow under its file's name, and its owner's id leads to that name.
func keyObject(file string) string   { return "keys/" + file }
func ownerObject(owner Owner) string { return "owners/" + owner.String() }

// tombstone takes the place of an erased key in escrow, and the next owner of its name takes the next
// place. If the place were used again, the deletion of a host that had stalled could hit the new key.
var tombstone = disk.Format{Name: "place of an erased key", Magic: "loamgon", Version: 1}.Header()

// pastTombstones asks for each place of a key's file in turn, and returns the first other answer.
func pastTombstones(file string, ask func(name string) ([]byte, error)) ([]byte, error) {
	for name, erased := keyObject(file), 1; ; name, erased = keyObject(file)+"-"+strconv.Itoa(erased), erased+1 {
		if content, err := ask(name); err != nil || !bytes.Equal(content, tombstone) {
			return content, err
		}
	}
}

// HasOwners reports whether dir has the key of any owner, without which nothing can be stored.
func HasOwners(dir disk.Dir) (bool, error) {
	files, err := ownerFiles(dir)
	return len(files) > 0, err
}

// OpenShared is Open for a home with a remote. The home keeps no master key: keys
// from before it had the remote are wrapped anew, and their master key is deleted.
func OpenShared(dir disk.Dir, master *Key, escrow Escrow) (*Ring, error) {
	r := newRing(dir, master)
	r.escrow = escrow
	if err := r.rewrap(); err != nil {
		return nil, err
	}
	return r, r.start()
}

func (r *Ring) rewrap() error {
	if _, _, err := r.dir.Stat(masterFile); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	old, err := openMaster(r.dir, false)
	if err != nil {
		return err
	}
	files, err := ownerFiles(r.dir)
	if err != nil {
		return err
	}
	for _, file := range files {
		content, err := r.dir.ReadFile(file)
		if err != nil {
			return err
		}
		if _, _, err := unwrap(r.master, file, r.dir.Path(file), content); err == nil {
			continue // Before an interruption.
		}
		key, plain, err := unwrap(old, file, r.dir.Path(file), content)
		if err == nil {
			err = r.dir.Publish(r.wrap(key.Tenant, key.User, plain))
		}
		if err == nil {
			err = r.dir.Remove(file)
		}
		if err != nil {
			return err
		}
	}
	if err := r.dir.Sync(); err != nil {
		return err
	}
	return errors.Join(r.dir.Remove(masterFile), r.dir.Sync())
}

// DepositAll puts the keys of a home that had no remote in escrow.
func (r *Ring) DepositAll() error {
	for _, key := range r.All() {
		file := r.fileOf(key.Tenant, key.User)
		content, err := r.dir.ReadFile(file)
		if err == nil {
			_, err = r.deposit(file, content)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deposit returns the key that all hosts use: this one, unless another host was first.
func (r *Ring) deposit(file string, content []byte) ([]byte, error) {
	key, _, err := unwrap(r.master, file, r.dir.Path(file), content)
	if err == nil {
		_, err = r.escrow.Deposit(ownerObject(key.Owner), []byte(file))
	}
	if err != nil {
		return nil, err
	}
	return pastTombstones(file, func(name string) ([]byte, error) { return r.escrow.Deposit(name, content) })
}

// fetch brings a key here, if it is in escrow.
func (r *Ring) fetch(file string) error {
	content, err := pastTombstones(file, r.escrow.Fetch)
	if content == nil || err != nil {
		return err
	}
	key, _, err := unwrap(r.master, file, "the remote's "+keyObject(file), content)
	if err != nil {
		return err
	}
	if key.User != "" && r.TenantOf(key) == key {
		if err := r.fetch(r.fileOf(key.Tenant, "")); err != nil {
			return err
		}
	}
	r.making.Lock()
	defer r.making.Unlock()
	return r.keep(file, content)
}

// FetchAll brings every key in escrow here.
func (r *Ring) FetchAll() error {
	sizes, err := r.escrow.Sizes(keyObject(""))
	here := map[string]bool{}
	for _, key := range r.All() {
		here[r.fileOf(key.Tenant, key.User)] = true
	}
	var group errgroup.Group
	group.SetLimit(parallelFetches)
	for name, size := range sizes {
		if file, _, _ := strings.Cut(name, "-"); !here[file] && size != int64(len(tombstone)) {
			group.Go(func() error { return r.fetch(file) })
		}
	}
	return errors.Join(err, group.Wait())
}

func (r *Ring) fetchOwner(owner Owner) error {
	file, err := r.escrow.Fetch(ownerObject(owner))
	if file == nil || err != nil {
		return err
	}
	return r.fetch(string(file))
}

// withdraw takes a key out of escrow, with its old versions.
func (r *Ring) withdraw(key *Key, file string) error {
	_, err := pastTombstones(file, func(name string) ([]byte, error) {
		content, err := r.escrow.Fetch(name)
		if content != nil && err == nil && !bytes.Equal(content, tombstone) {
			if there, _, failure := unwrap(r.master, file, name, content); errors.Is(failure, fault.Damaged) || failure == nil && there.Owner == key.Owner {
				content, err = tombstone, r.escrow.Replace(name, tombstone)
			}
		}
		if err != nil {
			return nil, err
		}
		return content, r.escrow.Shred(name, true)
	})
	if err != nil {
		return err
	}
	return r.escrow.Shred(ownerObject(key.Owner), false)
}
