package keys

import (
	"bytes"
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

	// making serialises new keys, so that mu is never held across a write to disk.
	making  sync.Mutex
	mu      sync.RWMutex
	byOwner map[Owner]*Key
	byName  map[ownerName]*Key
}

// Open reads the keys in dir. It makes a master key only if nothing is stored that would need an earlier one.
func Open(dir disk.Dir, nothingStored bool) (*Ring, error) {
	files, err := dir.Names()
	if err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(files, func(name string) bool {
		return name == masterFile || strings.HasSuffix(name, disk.TemporarySuffix)
	})
	master, err := openMaster(dir, nothingStored && len(files) == 0)
	if err != nil {
		return nil, err
	}
	ring := &Ring{dir: dir, master: master, byOwner: map[Owner]*Key{}, byName: map[ownerName]*Key{}}
	for _, file := range files {
		if err := ring.load(file); err != nil {
			return nil, err
		}
	}
	return ring, nil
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

func (r *Ring) load(file string) error {
	path := r.dir.Path(file)
	content, err := r.dir.ReadFile(file)
	if err != nil {
		return err
	}
	if err := ownerFormat.Check(path, content); err != nil {
		return err
	}
	plain, _ := r.master.Unseal(content[disk.HeaderSize:], []byte(file))
	in := wire.Reader{Rest: string(plain)}
	key := newKey([]byte(in.Take(secretSize)))
	key.Owner, key.Tenant, key.User = Owner(in.Fixed(8)), in.Text(), in.Text()
	if !in.Done() {
		return fault.Damaged.Errorf("%s is damaged, or belongs to another master key: put it back from a backup", path)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byOwner[key.Owner] = key
	r.byName[ownerName{key.Tenant, key.User}] = key
	return nil
}

// Find returns the key of a user, or of the tenant if user is empty. It is nil if there is none.
func (r *Ring) Find(tenant, user string) *Key {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.byName[ownerName{tenant, user}]
}

// Ensure is Find, but durably makes a key that is missing.
func (r *Ring) Ensure(tenant, user string) (*Key, error) {
	if key := r.Find(tenant, user); key != nil {
		return key, nil
	}
	r.making.Lock()
	defer r.making.Unlock()
	if key := r.Find(tenant, user); key != nil {
		return key, nil
	}
	token := r.master.Blind(tenant, user)
	file := hex.EncodeToString(token[:])
	plain := wire.AppendText(wire.AppendText(random(secretSize+binary.Size(Owner(0))), tenant), user)
	if err := r.dir.Publish(file, append(ownerFormat.Header(), r.master.Seal(plain, []byte(file))...)); err != nil {
		return nil, err
	}
	if err := r.load(file); err != nil {
		return nil, err
	}
	return r.Find(tenant, user), nil
}

// Of returns the key that stored data names.
func (r *Ring) Of(owner Owner) (*Key, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	if key := r.byOwner[owner]; key != nil {
		return key, nil
	}
	return nil, fault.Damaged.Errorf("the key of owner %s is missing from %s", owner, r.dir.Path(""))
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
