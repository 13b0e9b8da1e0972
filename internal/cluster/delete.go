package cluster

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
)

const parallelRequests = 16

// Streams returns the id of every stream, and when it was last written to.
func (c *Cluster) Streams(ctx context.Context) (map[string]time.Time, error) {
	written := map[string]time.Time{}
	for after := ""; ; {
		page, err := c.bucket.List(ctx, streamsPrefix, after, objects.MaxPage)
		if err != nil {
			return nil, c.noteUnlessRefused(ctx, err)
		}
		for _, object := range page {
			id, _, _ := strings.Cut(strings.TrimPrefix(object.Name, streamsPrefix), "/")
			if after = streamsPrefix + id + "/~"; object.Created.After(written[id]) { // The rest of a long stream is passed over.
				written[id] = object.Created
			}
		}
		if len(page) < objects.MaxPage {
			return written, nil
		}
	}
}

// Delete removes every segment, and returns their size. A holder that is still writing is no longer fenced then.
func (s Stream) Delete(ctx context.Context, dryRun bool) (bytes int64, err error) {
	var group errgroup.Group
	group.SetLimit(parallelRequests)
	err = objects.Walk(ctx, s.cluster.bucket, s.prefix, "", func(object objects.Object) error {
		if bytes += object.Size; !dryRun {
			group.Go(func() error { return s.cluster.bucket.Delete(ctx, object.Name) })
		}
		return nil
	})
	return bytes, s.cluster.noteUnlessRefused(ctx, cmp.Or(group.Wait(), err))
}

// noteUnlessRefused is Note for upkeep. A caller that gave up, or a policy that allows no deleting, is no outage.
func (c *Cluster) noteUnlessRefused(ctx context.Context, err error) error {
	if errors.Is(err, fault.Refused) || ctx.Err() != nil {
		return err
	}
	return c.Note(err)
}
