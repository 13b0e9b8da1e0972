// Package alloctest lets a fuzz target fail on an allocation out of proportion to its input.
package alloctest

import (
	"runtime/metrics"
	"testing"
)

const (
	// fixed covers buffers of a set size, and the runtime counting small objects in batches.
	fixed   = 8 << 20
	perByte = 256
)

// Bound runs a decoder on an input of some length. Nothing else may allocate much meanwhile.
func Bound(t testing.TB, inputBytes int, decode func()) {
	t.Helper()
	before := allocated()
	decode()
	if used := allocated() - before; used > uint64(fixed+perByte*inputBytes) {
		t.Fatalf("%d bytes were allocated for an input of %d", used, inputBytes)
	}
}

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
