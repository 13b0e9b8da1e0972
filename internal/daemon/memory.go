package daemon

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const memoryLimit = 400 << 20

// limitMemory has the collector keep the process under a limit for as long as the live heap leaves it room.
// Work that needs more, such as restoring a million files, would otherwise spend its time collecting.
func limitMemory(limit int64) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetMemoryLimit(max(limit, int64(live[0].Value.Uint64())*7/4))
	// Garbage calls back after the next collection. A pointer is never batched with objects that live on.
	runtime.AddCleanup(new(*byte), limitMemory, limit)
}
