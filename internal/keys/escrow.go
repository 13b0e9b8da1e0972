package keys

import (
	"errors"
	"io/fs"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/internal/disk"
)

const parallelFetches = 16

// Escrow keeps wrapped keys for all hosts.
type Escrow interface {
	// Fetch returns what has a name, or nil.
	Fetch(name string) ([]byte, error)
	// Deposit stores content unless the name is taken, and returns what has the name then.
	Deposit(name string, content []byte) ([]byte, error)
	// List returns the names below a prefix, without that.
	List(prefix string) ([]string, error)
	// Shred deletes every version of what has a name, except a current one that keep accepts.
	Shred(name string, keep func(content []byte) bool) error
}

// A key is in escrow under its file's name, and its owner's id leads to that name.
func keyObject(file string) string   { return "keys/" + file }
func ownerObject(owner Owner) string { return "owners/" + owner.String() }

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
	return r.escrow.Deposit(keyObject(file), content)
}

// fetch brings a key here, if it is in escrow.
func (r *Ring) fetch(file string) error {
	content, err := r.escrow.Fetch(keyObject(file))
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
	files, err := r.escrow.List(keyObject(""))
	here := map[string]bool{}
	for _, key := range r.All() {
		here[r.fileOf(key.Tenant, key.User)] = true
	}
	var group errgroup.Group
	group.SetLimit(parallelFetches)
	for _, file := range files {
		if !here[file] {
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
