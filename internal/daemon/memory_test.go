package daemon

import (
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

func TestTheMemoryLimitGivesWayToLiveDataAndComesBack(t *testing.T) {
	const limit = 32 << 20
	await := func(what string, holds func(now int64) bool) {
		t.Helper()
		for deadline := time.Now().Add(time.Minute); !holds(debug.SetMemoryLimit(-1)); runtime.GC() {
			if time.Now().After(deadline) {
				t.Fatalf("the limit is %d, want %s", debug.SetMemoryLimit(-1), what)
			}
		}
	}
	limitMemory(limit)
	live := make([]byte, 2*limit)
	await("room beside the live data", func(now int64) bool { return now > 3*limit })
	runtime.KeepAlive(live)
	await("the first one", func(now int64) bool { return now == limit })
}
