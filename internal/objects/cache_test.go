package objects

import (
	"context"
	"fmt"
	"os"
	"testing"
	"testing/synctest"

	"github.com/loamfs/loam/internal/disk"
)

// zeros holds every object, at any length.
type zeros struct{ Store }

func (zeros) Read(_ context.Context, _ string, _ int64, out []byte) (int, error) {
	clear(out)
	return len(out), nil
}

// stuckDisk is empty and large, and fails to make a file only once it is freed.
type stuckDisk struct {
	disk.Device
	freed chan struct{}
}

func (stuckDisk) List(string) ([]string, error) { return nil, nil }
func (stuckDisk) Free(string) (int64, error)    { return 1 << 40, nil }
func (stuckDisk) Remove(string) error           { return nil }

func (d stuckDisk) Open(string, int) (disk.Handle, error) {
	<-d.freed
	return nil, os.ErrPermission
}

func TestASlowDiskDoesNotFillTheMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		device := stuckDisk{freed: make(chan struct{})}
		c, err := OpenCache(zeros{}, disk.On(device, "cache"), 1<<40)
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		defer close(device.freed)
		for i := range 2 * maxWrites {
			if err := c.Read(fmt.Sprint(i), 0, make([]byte, 1)); err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		if held, _, _ := c.Usage(); held > maxWrites*block {
			t.Errorf("%d bytes wait for the disk", held)
		}
	})
}
