// Package objects keeps named bytes in an S3 bucket or a directory.
// Its create-only write is all that hosts have to coordinate with.
package objects

import (
	"context"
	"io/fs"
	"path/filepath"
	"strings"
	"time"

	"github.com/loamfs/loam/internal/fault"
)

const (
	// MaxSize is the most that an object holds.
	MaxSize = 64 << 20
	// MaxPage is the most that one call of List returns.
	MaxPage = 1000
	// Patience is how long a call goes on without progress before it fails as fault.Unreachable.
	Patience = 10 * time.Second
)

// These are wrapped by the errors of a Store. They carry no fault.Kind, since
// only the caller knows whether a missing object is damage or an answer.
const (
	ErrExists  outcome = "the object exists"
	ErrMissing outcome = "the object does not exist"
)

type outcome string

func (o outcome) Error() string { return string(o) }

// Store is a flat set of objects, safe for concurrent use. A name is a relative path with
// slashes, and no name may be a directory of another. Each call sees all that returned before it.
//
// Calls retry by themselves. One that fails as fault.Unreachable, or whose context
// ends, may have taken effect or may yet do so; it is safe to repeat.
type Store interface {
	// Create stores an object unless the name is taken. It succeeds if the object then
	// holds exactly this content, so writers that compete must put a nonce in theirs.
	// Otherwise it fails with ErrExists.
	Create(ctx context.Context, name string, content []byte) error
	// Put stores an object in place of any that has its name. Of writers that compete, any may win.
	Put(ctx context.Context, name string, content []byte) error
	// Get returns a whole object, or ErrMissing.
	Get(ctx context.Context, name string) ([]byte, error)
	// Read fills out from an offset on, or fails with ErrMissing. The count is short only where the object ends.
	Read(ctx context.Context, name string, offset int64, out []byte) (int, error)
	// List returns the first objects that start with a prefix and come after
	// a name. It returns fewer than limit, which is at most MaxPage, only at the end. Names in one
	// directory are in byte order; stores differ in where they put a subdirectory among them.
	List(ctx context.Context, prefix, after string, limit int) ([]Object, error)
	// Delete removes an object if it exists.
	Delete(ctx context.Context, name string) error
	// Versions returns all that the store keeps below a prefix, and DeleteVersion removes one of those for good.
	Versions(ctx context.Context, prefix string) ([]Version, error)
	DeleteVersion(ctx context.Context, version Version) error
	// URL names an object in messages.
	URL(name string) string
}

// Object is one entry of a listing.
type Object struct {
	Name string
	Size int64
	// Created is by the store's clock, and may be cut to the second.
	Created time.Time
}

// Open returns the store at s3://BUCKET/PREFIX or file:///DIRECTORY. It makes no request.
func Open(ctx context.Context, url string) (Store, error) {
	if path, ok := strings.CutPrefix(url, "file://"); ok && filepath.IsAbs(path) {
		return OpenDirectory(path)
	}
	return OpenS3(ctx, url, S3Options{})
}

// Walk visits, in the order of List, every object below a prefix that comes after a name.
func Walk(ctx context.Context, store Store, prefix, after string, visit func(Object) error) error {
	for {
		page, err := store.List(ctx, prefix, after, MaxPage)
		if err != nil {
			return err
		}
		for _, object := range page {
			if err := visit(object); err != nil {
				return err
			}
			after = object.Name
		}
		if len(page) < MaxPage {
			return nil
		}
	}
}

func checkName(name string) error {
	if name == "." || !fs.ValidPath(name) {
		return fault.Other.Errorf("%q cannot name an object", name)
	}
	return nil
}

func checkSize(size int64) error {
	if size > MaxSize {
		return fault.Other.Errorf("its %d bytes are over the limit of %d", size, MaxSize)
	}
	return nil
}
