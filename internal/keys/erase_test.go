package keys

import (
	"errors"
	"slices"
	"testing"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/simdisk"
)

func TestAPowerCutInAnErasureLeavesTheKeyWholeOrRevoked(t *testing.T) {
	open := func(device *simdisk.Disk) *Ring {
		ring, err := Open(disk.On(device, "/home"), true)
		if err != nil {
			t.Fatal(err)
		}
		return ring
	}
	for call, interrupted := 1, true; interrupted; call++ {
		for seed := range uint64(10) {
			device := simdisk.New("/home", seed)
			ring := open(device)
			_, tenantErr := ring.Ensure("acme", "")
			ann, err := ring.Ensure("acme", "ann")
			if err := errors.Join(tenantErr, err); err != nil {
				t.Fatal(err)
			}
			device.Follow(simdisk.Plan{Stop: call})
			err = ring.Revoke(ann.Owner)
			revoked := err == nil
			interrupted = !revoked || ring.Destroy(ann) != nil

			ring = open(device.CutPower())
			_, err = ring.Of(ann.Owner)
			if erased := errors.Is(err, ErrErased); !erased && (revoked || err != nil) || ring.Find("acme", "") == nil {
				t.Fatalf("after a cut at call %d: %v", call, err)
			}
			if !interrupted && ring.Revoked("acme", "ann") != nil {
				t.Fatal("a destroyed key came back")
			}
			if files, _ := ring.dir.Names(); slices.Contains(files, ring.fileOf("acme", "ann")+shredSuffix) {
				t.Fatalf("after a cut at call %d the key stays, and nothing will destroy it", call)
			}
		}
	}
}
