package keys

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/zeebo/blake3"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/wire"
)

const masterFile = "master"

var (
	masterFormat = disk.Format{Name: "master key", Magic: "loammky", Version: 1}
	ownerFormat  = disk.Format{Name: "owner key", Magic: "loamkey", Version: 1}
)

type ownerName struct{ tenant, user string }

// Ring is every owner's key in a home, wrapped on disk by the master key.
type Ring struct {
	dir    disk.Dir
	master *Key
	escrow Escrow // nil without a remote

	// making serialises new keys, so that mu is never held across a write to disk.
	making  sync.Mutex
	mu      sync.RWMutex
	byOwner map[Owner]*Key
	byName  map[ownerName]*Key
	revoked map[ownerName]*Key // in neither of the above
	erased  map[Owner]bool
	changed chan struct{}
}

// Open reads the keys in dir. It makes a master key only if nothing is stored that would need an earlier one.
func Open(dir disk.Dir, nothingStored bool) (*Ring, error) {
	hasOwners, err := HasOwners(dir)
	if err != nil {
		return nil, err
	}
	master, err := openMaster(dir, nothingStored && !hasOwners)
	if err != nil {
		return nil, err
	}
	r := newRing(dir, master)
	return r, r.start()
}

// start also destroys what a crash in Destroy left of a key.
func (r *Ring) start() error { return cmp.Or(r.loadAll(), r.shredLeftovers()) }

// Reread returns the keys as the next start would find them.
func (r *Ring) Reread() (again *Ring, err error) {
	master := r.master
	if r.escrow == nil {
		if master, err = openMaster(r.dir, false); err != nil {
			return nil, err
		}
	}
	again = newRing(r.dir, master)
	return again, again.loadAll()
}

func newRing(dir disk.Dir, master *Key) *Ring {
	return &Ring{dir: dir, master: master, byOwner: map[Owner]*Key{}, byName: map[ownerName]*Key{},
		revoked: map[ownerName]*Key{}, erased: map[Owner]bool{}, changed: make(chan struct{})}
}

func ownerFiles(dir disk.Dir) ([]string, error) {
	files, err := dir.Names()
	return slices.DeleteFunc(files, func(name string) bool {
		return name == masterFile || name == erasedFile || strings.HasSuffix(name, disk.TemporarySuffix)
	}), err
}

func openMaster(dir disk.Dir, mayCreate bool) (*Key, error) {
	path := dir.Path(masterFile)
	content, err := dir.ReadFile(masterFile)
	if errors.Is(err, fs.ErrNotExist) {
		if !mayCreate {
			return nil, fault.Damaged.Errorf("%s is missing, and nothing in this home can be read without it: put it back from a backup", path)
		}
		content = encodeMaster(random(secretSize))
		err = dir.Publish(masterFile, content)
	}
	if err != nil {
		return nil, err
	}
	if err := masterFormat.Check(path, content); err != nil {
		return nil, err
	}
	secret := content[disk.HeaderSize:min(len(content), disk.HeaderSize+secretSize)]
	if !bytes.Equal(content, encodeMaster(secret)) {
		return nil, fault.Damaged.Errorf("%s is damaged: put it back from a backup", path)
	}
	return newKey(secret), nil
}

func encodeMaster(secret []byte) []byte {
	check := blake3.Sum256(secret)
	return slices.Concat(masterFormat.Header(), secret, check[:8])
}

func (r *Ring) loadAll() error {
	files, err := ownerFiles(r.dir)
	if err == nil {
		err = r.loadErased()
	}
	for i := 0; i < len(files) && err == nil; i++ {
		err = r.load(files[i])
	}
	// A killed worker may have left a key whose name is not durable, and data is about to depend on it.
	return errors.Join(err, r.dir.Sync())
}

func (r *Ring) load(file string) error {
	content, err := r.dir.ReadFile(file)
	if err != nil {
		return err
	}
	key, _, err := unwrap(r.master, file, r.dir.Path(file), content)
	if err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byOwner[key.Owner] == nil && r.revoked[ownerName{key.Tenant, key.User}] == nil {
		r.fileLocked(key)
		r.signalLocked()
	}
	return nil
}

func (r *Ring) fileLocked(key *Key) {
	name := ownerName{key.Tenant, key.User}
	if !r.erased[key.Owner] {
		r.byOwner[key.Owner], r.byName[name] = key, key
		return
	}
	key.erased.Store(true)
	delete(r.byOwner, key.Owner)
	delete(r.byName, name)
	r.revoked[name] = key
}

// keep stores a key, unless its name or its tenant's has another here. It needs making.
func (r *Ring) keep(file string, content []byte) error {
	key, _, err := unwrap(r.master, file, "the remote's "+keyObject(file), content)
	switch {
	case err != nil || r.Known(key.Tenant, key.User) != nil || r.Revoked(key.Tenant, key.User) != nil:
		return err
	case r.Erased(key.tenantOwner):
		err = r.revokeLocked([]Owner{key.Owner})
	case key.User != "" && r.Numbered(key.tenantOwner) == nil:
		return nil // Whoever has a user's key counts on having the tenant's.
	}
	if err == nil {
		err = r.dir.Publish(file, content)
	}
	if err != nil {
		return err
	}
	return r.load(file)
}

func (r *Ring) fileOf(tenant, user string) string {
	token := r.master.Blind(tenant, user)
	return hex.EncodeToString(token[:])
}

func (r *Ring) wrap(tenant, user string, plain []byte) (file string, content []byte) {
	file = r.fileOf(tenant, user)
	return file, append(ownerFormat.Header(), r.master.Seal(plain, []byte(file))...)
}

func unwrap(master *Key, file, path string, content []byte) (key *Key, plain []byte, err error) {
	if err := ownerFormat.Check(path, content); err != nil {
		return nil, nil, err
	}
	plain, _ = master.Unseal(content[disk.HeaderSize:], []byte(file))
	in := wire.Reader{Rest: string(plain)}
	key = newKey([]byte(in.Take(secretSize)))
	key.Owner, key.tenantOwner, key.Tenant, key.User = Owner(in.Fixed(8)), Owner(in.Fixed(8)), in.Text(), in.Text()
	if !in.Done() {
		return nil, nil, fault.Damaged.Errorf("%s is damaged, or belongs to another master key: put it back from a backup", path)
	}
	return key, plain, nil
}

// Known is Find, for a key that this host has already. It never asks the escrow.
func (r *Ring) Known(tenant, user string) *Key {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byName[ownerName{tenant, user}]
}

// Find returns the key of a user, or of the tenant if user is empty. It is nil if there is none, or none to be had.
func (r *Ring) Find(tenant, user string) *Key {
	if key := r.Known(tenant, user); key != nil || r.escrow == nil || r.Revoked(tenant, user) != nil {
		return key
	}
	_ = r.fetch(r.fileOf(tenant, user)) // The escrow reports its own failures, and Ensure meets them again.
	return r.Known(tenant, user)
}

// Ensure is Find, but durably makes a key that is missing, and first the tenant's.
func (r *Ring) Ensure(tenant, user string) (key *Key, err error) {
	if key := r.Find(tenant, user); key != nil {
		return key, nil
	}
	plain := random(secretSize + binary.Size(Owner(0)))
	tenantOwner := Owner(binary.BigEndian.Uint64(plain[secretSize:]))
	if user != "" {
		if key, err = r.Ensure(tenant, ""); err != nil {
			return nil, err
		}
		tenantOwner = key.Owner
	}
	file, content := r.wrap(tenant, user, wire.AppendText(wire.AppendText(binary.BigEndian.AppendUint64(plain, uint64(tenantOwner)), tenant), user))
	// The escrow settles races by itself. Under the lock, the waits of an outage would add up.
	if r.escrow != nil && r.Revoked(tenant, user) == nil {
		if content, err = r.deposit(file, content); err != nil {
			return nil, err
		}
	}
	r.making.Lock()
	defer r.making.Unlock()
	if err = r.keep(file, content); err == nil && r.Known(tenant, user) == nil {
		err = fault.Conflict.Errorf("that user or tenant is being erased; try again when \"loam erase\" has finished")
	}
	return r.Known(tenant, user), err
}

// TenantOf returns the key of an owner's tenant, even a revoked one. If that has been destroyed it returns the owner's own.
func (r *Ring) TenantOf(key *Key) *Key {
	if tenant := cmp.Or(r.Known(key.Tenant, ""), r.Revoked(key.Tenant, "")); tenant != nil && tenant.Owner == key.tenantOwner {
		return tenant
	}
	return key
}

// Numbered is Of, for a key that this host has already. It is nil for any other.
func (r *Ring) Numbered(owner Owner) *Key {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byOwner[owner]
}

// Of returns the key that stored data names.
func (r *Ring) Of(owner Owner) (*Key, error) {
	key := r.Numbered(owner)
	if key == nil && r.escrow != nil && !r.Erased(owner) {
		if err := r.fetchOwner(owner); err != nil {
			return nil, err
		}
		key = r.Numbered(owner)
	}
	if key == nil && r.Erased(owner) {
		return nil, ErrErased
	}
	if key == nil {
		return nil, fault.Damaged.Errorf("the key of owner %s is missing from %s", owner, r.dir.Path(""))
	}
	return key, nil
}

// All returns every key.
func (r *Ring) All() []*Key {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.byOwner))
}

func random(size int) []byte {
	out := make([]byte, size)
	rand.Read(out)
	return out
}
