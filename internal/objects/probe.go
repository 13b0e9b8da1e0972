package objects

import (
	"context"
	"crypto/rand"
	"errors"

	"github.com/loamfs/loam/internal/fault"
)

// ProbeName is the one object that Probe leaves.
const ProbeName = "loam-probe"

// Probe refuses a store that lets a create-only write replace an object. It writes,
// so call it once the prefix is known to be Loam's or empty.
func Probe(ctx context.Context, store Store) error {
	for range 2 {
		if err := store.Create(ctx, ProbeName, []byte(rand.Text())); errors.Is(err, ErrExists) {
			return nil
		} else if err != nil {
			return err
		}
	}
	_ = store.Delete(ctx, ProbeName) // If it stays, it does no harm.
	return fault.Other.Errorf("%s ignores conditional writes (If-None-Match), so two hosts could overwrite each other: use a store that has them", store.URL(""))
}
