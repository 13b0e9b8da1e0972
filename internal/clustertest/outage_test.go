package clustertest

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

// A request that hangs fails after ten seconds, so a queue of them must not each make their own in turn.
func TestTheWaitsOfAnOutageDoNotAddUp(t *testing.T) {
	const callers = 20
	_, a, _ := twoHosts(t)
	for what, request := range map[string]func(name string) error{
		"new names": func(name string) error {
			return a.library.Create(snapshot.Spec{Name: named(name), User: "default"})
		},
		"new users": func(name string) error { return second(a.library.Ledger(tenant, name)) },
	} {
		var inSeries atomic.Int64
		a.set(always(fails))
		a.hang = func() {
			before := inSeries.Load()
			time.Sleep(100 * time.Millisecond)
			inSeries.CompareAndSwap(before, before+1)
		}
		var calling sync.WaitGroup
		failures := make([]error, callers)
		for i := range failures {
			calling.Go(func() {
				a.library.Ask()
				failures[i] = request(fmt.Sprint("new-", i))
			})
		}
		calling.Wait()
		for _, err := range failures {
			wantKind(t, err, fault.Unreachable, "503")
		}
		if inSeries.Load() >= callers {
			t.Errorf("%d callers who wanted %s waited for %d requests in series", callers, what, inSeries.Load())
		}
	}
}
