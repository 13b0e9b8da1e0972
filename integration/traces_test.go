package integration

import (
	"bytes"
	"encoding/binary"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// remains is every byte that some homes and a bucket hold, by the name of its file or object.
type remains map[string][]byte

// remains returns the files of a home, and its logs.
func (m *machine) remains() remains {
	found := remains{"the log": []byte(m.log())}
	check(m.t, filepath.WalkDir(m.home, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == "mounts" {
			return filepath.SkipDir
		}
		if err == nil && entry.Type().IsRegular() {
			found[path], err = readStart(path)
		}
		if os.IsNotExist(err) { // The daemon is at work.
			return nil
		}
		return err
	}))
	return found
}

// readStart leaves out the rest of the index's sparse logs.
func readStart(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := make([]byte, 4*mib)
	count, _ := file.ReadAt(content, 0)
	return bytes.Clone(content[:count]), nil
}

// remains returns the objects, and of their earlier versions and deletions the names.
func (f *fleet) remains() remains {
	found, bucket := remains{}, f.bucket()
	versions, err := bucket.Versions(f.t.Context(), "")
	check(f.t, err)
	for _, version := range versions {
		if !version.Current {
			found["an old "+version.Name] = nil
		} else if found[version.Name], err = bucket.Get(f.t.Context(), version.Name); err != nil {
			wantError(f.t, version.Name, err, objects.ErrMissing)
		}
	}
	return found
}

// named returns the files and objects with a text in their names.
func (r remains) named(text string) (names []string) {
	for name := range r {
		if strings.Contains(name, text) {
			names = append(names, name)
		}
	}
	return names
}

// keys unwraps every owner's key among them. The master is the first.
func (r remains) keys(t *testing.T, keyFile string) []*keys.Key {
	master, err := keys.ReadFile(keyFile)
	check(t, err)
	dir := t.TempDir()
	for name, content := range r {
		if bytes.Contains(content[:min(len(content), disk.HeaderSize)], []byte("loamkey")) {
			writeFile(t, filepath.Join(dir, filepath.Base(name)), string(content))
		}
	}
	ring, err := keys.OpenShared(disk.On(nil, dir), master, nil)
	check(t, err)
	return append([]*keys.Key{master}, ring.All()...)
}

// opened returns what some keys decrypt of a bucket's objects: each segment whole, and of each pack its first blob.
func (r remains) opened(with []*keys.Key) remains {
	plain := remains{}
	for name, content := range r {
		body := content[min(len(content), disk.HeaderSize):]
		for _, key := range with {
			if text, ok := key.Unseal(body, []byte(name)); ok {
				plain[name] = text
			} else if strings.HasPrefix(name, "packs/") {
				id, entry := body[:32], body[36:][:binary.BigEndian.Uint32(body[32:])]
				if text, err := key.Cipher(id).Open(nil, nil, entry[1:], entry[:1]); err == nil {
					plain[name] = text
				}
			}
		}
	}
	return plain
}

func (r remains) wantNoTrace(t *testing.T, texts ...string) {
	t.Helper()
	for name, content := range r {
		for _, text := range texts {
			if at := bytes.Index(content, []byte(text)); at >= 0 {
				t.Errorf("%s still has %q", name, content[max(at-80, 0):min(at+80, len(content))])
			} else if strings.Contains(name, text) {
				t.Errorf("%s is still there", name)
			}
		}
	}
}
