package external

import (
	"context"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unicode/utf8"

	"github.com/loamfs/loam/internal/objects"
)

const (
	// MaxName is the longest name that programs expect of a directory.
	MaxName = 255
	// lookupPage mostly holds a name, the names that extend it, and the directory of that name.
	lookupPage = 16
)

// IsDir reports whether an entry is a directory.
func IsDir(entry objects.Item) bool { return entry.Key == "" || strings.HasSuffix(entry.Key, "/") }

// Split returns the key of an entry's directory, and its name there.
func Split(key string) (dir, name string) {
	key = strings.TrimSuffix(key, "/")
	at := strings.LastIndexByte(key, '/') + 1
	return key[:at], key[at:]
}

func isName(name string) bool {
	return name != "" && name != "." && name != ".." && len(name) <= MaxName && utf8.ValidString(name) && !strings.ContainsAny(name, "/\x00")
}

func find(page []objects.Item, key string) (at int, found bool) {
	return slices.BinarySearchFunc(page, key, func(item objects.Item, key string) int { return strings.Compare(item.Key, key) })
}

// Lookup finds a name in a directory, or fails with ENOENT. A directory hides a file of its name.
func (t *Tree) Lookup(ctx context.Context, dir, name string) (objects.Item, error) {
	if len(name) > MaxName {
		return objects.Item{}, syscall.ENAMETOOLONG
	} else if !isName(name) {
		return objects.Item{}, syscall.ENOENT
	}
	key := dir + name
	page, token, err := t.list(ctx, objects.Query{Prefix: key, Limit: lookupPage})
	if err != nil {
		return objects.Item{}, err
	}
	if isDir, err := t.hasDir(ctx, key, page, token != ""); isDir || err != nil {
		return objects.Item{Key: key + "/"}, err
	}
	if at, found := find(page, key); found {
		return page[at], nil
	}
	return objects.Item{}, syscall.ENOENT
}

// hasDir reports whether a directory has a key's name, given a page that starts no later than that key.
// It asks only if the page ends too soon: "a.txt" comes between "a" and "a/".
func (t *Tree) hasDir(ctx context.Context, key string, page []objects.Item, more bool) (bool, error) {
	if at, found := find(page, key+"/"); at < len(page) || !more {
		return found, nil
	}
	below, _, err := t.list(ctx, objects.Query{Prefix: key + "/", Limit: 1})
	return len(below) > 0, err
}

// Listing reads one directory, and holds one page of it. It is safe for concurrent use.
type Listing struct {
	tree *Tree
	dir  string

	mu sync.Mutex
	// entries are all that can be shown of the keys above after, up to last.
	entries     []objects.Item
	after, last string
	token       string // Empty if no key follows last.
	loaded      bool
}

// List starts to read a directory. It makes no request.
func (t *Tree) List(dir string) *Listing { return &Listing{tree: t, dir: dir} }

// After returns some of the entries that follow a key, or none at the end. An empty key starts afresh.
func (l *Listing) After(ctx context.Context, key string) ([]objects.Item, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.loaded || key == "" || key < l.after || key > l.last {
		if err := l.load(ctx, key, ""); err != nil {
			return nil, err
		}
	}
	for {
		at, found := find(l.entries, key)
		if found {
			at++
		}
		if at < len(l.entries) || l.token == "" {
			return l.entries[at:], nil
		}
		if err := l.load(ctx, l.last, l.token); err != nil {
			return nil, err
		}
	}
}

func (l *Listing) load(ctx context.Context, after, token string) error {
	page, token, err := l.tree.list(ctx, objects.Query{Prefix: l.dir, After: after, Token: token, Limit: objects.MaxPage})
	if err != nil {
		return err
	}
	entries, last := make([]objects.Item, 0, len(page)), after
	var hidden []string
	for _, item := range page {
		if last = item.Key; item.Key == l.dir {
			continue // The directory's own marker.
		}
		hide := !isName(strings.TrimSuffix(item.Key[len(l.dir):], "/"))
		if !hide && !IsDir(item) {
			if hide, err = l.tree.hasDir(ctx, item.Key, page, token != ""); err != nil {
				return err
			}
		}
		if hide {
			hidden = append(hidden, item.Key)
		} else {
			entries = append(entries, item)
		}
	}
	if len(hidden) > 0 {
		l.tree.warnings.Do(func() {
			l.tree.log.Warn("keys that cannot be file names are left out", "source", l.tree.source, "count", len(hidden), "first", hidden[0])
		})
	}
	l.entries, l.after, l.last, l.token, l.loaded = entries, after, last, token, true
	return nil
}
