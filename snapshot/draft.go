package snapshot

import (
	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/store"
)

// Draft is volumes that are filled before any history has them, so that a failure leaves no half-made sandbox.
type Draft struct {
	out     *cas.Writer
	volumes map[string]store.Draft
}

// Draft starts from states, by route path, for a user or a tenant. It must end with Discard.
func (l *Library) Draft(tenant, user string, from map[string]store.State) (*Draft, error) {
	key, err := l.ring.Ensure(tenant, user)
	if err != nil {
		return nil, err
	}
	d := &Draft{out: l.blobs.NewWriter(key), volumes: map[string]store.Draft{}}
	for route, state := range from {
		if state, err = l.adopt(d.out, key, state); err == nil {
			d.volumes[route], err = l.store.Draft(d.out, state)
		}
		if err != nil {
			d.Discard()
			return nil, err
		}
	}
	return d, nil
}

// Volume returns the volume of a route path, or nil.
func (d *Draft) Volume(route string) *store.Volume { return d.volumes[route].Volume }

// Finish returns the durable states.
func (d *Draft) Finish() (states map[string]store.State, err error) {
	states = map[string]store.State{}
	for route, volume := range d.volumes {
		if states[route], err = volume.Finish(); err != nil {
			return nil, err
		}
	}
	return states, d.out.Commit()
}

// Discard gives up whatever is not finished.
func (d *Draft) Discard() { d.out.Abandon() }
