package keys

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/simdisk"
)

func ringWithUser(t *testing.T) (disk.Dir, *Ring, *Key) {
	dir := disk.At(t.TempDir())
	ring, err := Open(dir, true)
	if err != nil {
		t.Fatal(err)
	}
	key, err := ring.Ensure("acme", "auth0|123")
	if err != nil {
		t.Fatal(err)
	}
	return dir, ring, key
}

func TestKeysComeBackAndDifferBetweenOwners(t *testing.T) {
	dir, ring, key := ringWithUser(t)
	other, err := ring.Ensure("acme", "")
	if err != nil {
		t.Fatal(err)
	}
	sealed := key.Seal([]byte("value"), []byte("context"))
	if _, ok := other.Unseal(sealed, []byte("context")); ok || other.Hash(nil) == key.Hash(nil) {
		t.Fatal("two owners share a key")
	}
	if ring, err = Open(dir, false); err != nil {
		t.Fatal(err)
	}
	if value, _ := ring.Find("acme", "auth0|123").Unseal(sealed, []byte("context")); string(value) != "value" {
		t.Fatalf("got %q", value)
	}
}

func TestDamageToAKeyNamesItsFile(t *testing.T) {
	dir, _, _ := ringWithUser(t)
	names, _ := dir.Names()
	for _, name := range names {
		content, _ := os.ReadFile(dir.Path(name))
		if bytes.Contains(content, []byte("auth0")) {
			t.Fatalf("%s shows the user's name", name)
		}
		for at := range content {
			content[at] ^= 1
			_ = os.WriteFile(dir.Path(name), content, 0o600)
			if _, err := Open(dir, false); err == nil || !strings.Contains(err.Error(), name) || (at > 0 && !errors.Is(err, fault.Damaged)) {
				t.Fatalf("byte %d of %s: got %v", at, name, err)
			}
			content[at] ^= 1
		}
		_ = os.WriteFile(dir.Path(name), content, 0o600)
	}
}

func TestAMissingMasterKeyIsNeverReplaced(t *testing.T) {
	dir, _, _ := ringWithUser(t)
	if err := dir.Remove(masterFile); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(dir, true); !errors.Is(err, fault.Damaged) {
		t.Fatalf("got %v", err)
	}
}

func TestAKeyThatAKilledWorkerLeftSurvivesAPowerCut(t *testing.T) {
	for call, interrupted := 1, true; interrupted; call++ {
		for seed := range uint64(10) {
			device := simdisk.New("/home", seed)
			ensure := func() (*Key, error) {
				ring, err := Open(disk.On(device, "/home"), true)
				if err != nil {
					return nil, err
				}
				return ring.Ensure("acme", "")
			}
			device.Follow(simdisk.Plan{Stop: call})
			_, err := ensure()
			interrupted, device = err != nil, device.Kill()
			used, usedErr := ensure()
			device = device.CutPower()
			if found, err := ensure(); errors.Join(usedErr, err) != nil || found.Owner != used.Owner {
				t.Fatalf("after a kill at call %d the key is lost: %v", call, errors.Join(usedErr, err))
			}
		}
	}
}

// FuzzKeyFiles gives its input as a master key, as the list of erased owners, as an owner's file, and as what such a file wraps.
func FuzzKeyFiles(f *testing.F) {
	dir := disk.At(f.TempDir())
	ring, err := Open(dir, true)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(encodeMaster(make([]byte, secretSize)))
	f.Add(encodeErased([]Owner{1, 2}))
	f.Add(append(make([]byte, secretSize+16), "\x04acme\x03bob"...))
	f.Fuzz(func(t *testing.T, content []byte) {
		wrapped := append(ownerFormat.Header(), ring.master.Seal(content, []byte("wrapped"))...)
		for name, stored := range map[string][]byte{masterFile: content, erasedFile: content, "plain": content, "wrapped": wrapped} {
			if err := os.WriteFile(dir.Path(name), stored, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		alloctest.Bound(t, len(content), func() {
			_, _ = openMaster(dir, false)
			_, _ = newRing(dir, ring.master).loadErased(), ring.load("wrapped")
			if ring.load("plain") == nil {
				t.Fatal("a key that the master never wrapped was taken")
			}
		})
	})
}
