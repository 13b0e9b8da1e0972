package integration

import (
	"sync"
	"sync/atomic"
	"testing"
)

// keepDoing repeats a step in the background, numbering the rounds, until the function it returns
// is called or the test ends. A step's error fails the test.
func keepDoing(t *testing.T, step func(round int) error) (stop func()) {
	var stopping atomic.Bool
	var running sync.WaitGroup
	running.Go(func() {
		for round := 0; round == 0 || !stopping.Load(); round++ {
			if err := step(round); err != nil {
				t.Errorf("background round %d: %v", round, err)
				return
			}
		}
	})
	stop = func() {
		stopping.Store(true)
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}
