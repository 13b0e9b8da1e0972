package transcript

import (
	"cmp"
	"syscall"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/store"
)

const receiptsDir = "receipts"

// receipts keeps the facts of snapshot.Once in the transcript's own volume. So they commit with
// the entries, and rewind with them: a request that a restore undid is not acknowledged from memory.
type receipts struct {
	volume  *store.Volume
	failure error // The first of Put.
}

func (r *receipts) Get(table, _, key string, value any) (bool, error) {
	file, err := r.volume.Resolve(receiptsDir+"/"+digestName(key), false)
	if err != nil {
		return false, unlessMissing(err)
	}
	encoded, err := r.volume.Xattr(file.Ino, table)
	if err != nil {
		return false, unlessMissing(err)
	}
	return true, catalog.Unmarshal([]byte(encoded), value)
}

func (r *receipts) Put(table, _, key string, value any) {
	r.failure = cmp.Or(r.failure, r.put(table, digestName(key), value))
}

func (r *receipts) put(table, name string, value any) error {
	encoded, encodeErr := catalog.Marshal(value)
	dir, err := r.volume.MkdirAll(receiptsDir)
	if err := cmp.Or(encodeErr, err); err != nil {
		return err
	}
	at := store.Place{Dir: dir, Name: name}
	file, err := r.volume.Lookup(store.Request{}, at)
	if err == syscall.ENOENT { //nolint:errorlint // A wrapped one is from the host's disk.
		file.Ino, err = r.volume.Create(store.Request{}, at, plainFile)
	}
	if err != nil {
		return err
	}
	return r.volume.SetXattr(store.Request{}, file.Ino, table, string(encoded), 0)
}
