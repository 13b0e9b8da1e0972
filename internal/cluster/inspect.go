package cluster

import (
	"context"
	"errors"
	"io/fs"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// InspectKey checks the key file that Join would use, and returns its path, or "" if the home has no remote.
// The file may be missing until the home has joined.
func InspectKey(home disk.Dir, config Config) (string, error) {
	_, m, err := config.settle(home)
	if err != nil || m.URL == "" {
		return "", err
	}
	master, err := keys.ReadFile(m.KeyFile)
	switch {
	case errors.Is(err, fs.ErrNotExist) && m.Marker == "":
		err = nil
	case errors.Is(err, fs.ErrNotExist):
		err = errNoKeyFile(m)
	case err == nil && m.Marker != "" && checkOf(master) != m.KeyCheck:
		err = errWrongKey(m)
	}
	return m.KeyFile, err
}

// InspectBucket asks the bucket what Join would, and returns its URL, or "" if the home has no remote.
// All that it may leave there is the object of objects.Probe.
func InspectBucket(ctx context.Context, home disk.Dir, config Config) (string, error) {
	_, m, err := config.settle(home)
	if err != nil || m.URL == "" {
		return "", err
	}
	c := &Cluster{ctx: ctx}
	if c.bucket, err = objects.Open(ctx, m.URL); err != nil {
		return m.URL, err
	}
	if m.Marker != "" {
		return m.URL, c.recognise(m)
	}
	content, err := c.bucket.Get(ctx, markerName)
	if err == nil {
		_, err = c.openMarker(m, content)
	} else if errors.Is(err, objects.ErrMissing) {
		var other string
		if other, err = c.anyObject(); other != "" {
			err = errForeign(m.URL, other)
		}
	}
	if err != nil {
		return m.URL, err
	}
	return m.URL, objects.Probe(ctx, c.bucket)
}
