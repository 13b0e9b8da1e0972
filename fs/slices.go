package fs

import (
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// timeSlice is far below the kernel's default of milliseconds.
const timeSlice = 200 * time.Microsecond

// shortenSlices asks for the same share of the CPU in shorter turns. A reader that
// wakes then gets a busy CPU at once, and the sealer gives one up as soon. Later
// threads inherit it, and kernels before 6.12 ignore it.
func shortenSlices() {
	threads, _ := os.ReadDir("/proc/self/task") // Without it Loam is only slower.
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		if attr, err := unix.SchedGetAttr(id, 0); err == nil && attr.Policy == unix.SCHED_NORMAL {
			attr.Runtime = uint64(timeSlice)
			_ = unix.SchedSetAttr(id, attr, 0)
		}
	}
}
