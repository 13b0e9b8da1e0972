package sandbox

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/connection"
	"github.com/loamfs/loam/internal/external"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
)

// How long a mount waits to hear from the bucket of a route.
const requiredPatience, optionalPatience = 2 * objects.Patience, 3 * time.Second

// An externalRoute is an s3 route as one mount reads it. It holds credentials, so it belongs in no history.
type externalRoute struct {
	Source   string
	Optional bool
	Login    objects.Login
}

// reachExternal gives a new mount its s3 routes.
func (m *Manager) reachExternal(ctx context.Context, mt *mounted, given client.AWS) error {
	mt.External = map[string]externalRoute{}
	for _, r := range mt.state.settings.Routes {
		if r.Backend != policy.S3 {
			continue
		}
		login := objects.Login{OfProcess: true}
		if whose := m.policy.CredentialsFor(r); whose != policy.OfDaemon {
			login = objects.Login{Access: objects.Access(given), Anonymous: whose == policy.Anonymous}
		}
		mt.External[r.Path] = externalRoute{r.Source, r.Optional, login}
	}
	m.makeTrees(mt)
	return m.checkExternal(ctx, mt, given)
}

func (m *Manager) makeTrees(mt *mounted) {
	mt.trees = map[string]*external.Tree{}
	for path, route := range mt.External {
		mt.trees[path] = external.New(route.Source, route.Login, m.log)
	}
}

// checkExternal asks all the buckets at once, and fails with the first required route that cannot
// be read. A route that can be read with the credentials given, if any, uses those from now on.
func (m *Manager) checkExternal(ctx context.Context, mt *mounted, given client.AWS) error {
	ctx, done := m.interruptible(ctx)
	defer done()
	group, ctx := errgroup.WithContext(ctx)
	var changing sync.Mutex
	for path, route := range maps.Clone(mt.External) {
		if (given.AccessKeyID != "" || given.Profile != "") && !route.Login.OfProcess {
			route.Login.Access = objects.Access(given)
		}
		patience := requiredPatience
		if route.Optional {
			patience = optionalPatience
		}
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			if err := mt.trees[path].Check(ctx, route.Login); err == nil {
				changing.Lock()
				defer changing.Unlock()
				mt.External[path] = route
			} else if !route.Optional {
				return fmt.Errorf("the route %q cannot be read: %w", path, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// renewExternal checks the s3 routes of a live mount for one who joins it.
func (m *Manager) renewExternal(ctx context.Context, mt *mounted, given client.AWS) error {
	if len(mt.External) == 0 {
		return nil
	}
	return errors.Join(m.checkExternal(ctx, mt, given), m.deposit(mt))
}

// connectExternal finds or makes the FUSE connection of an s3 route, which no other mount shares, and returns its directory.
func (m *Manager) connectExternal(ctx context.Context, mt *mounted, path string) (string, error) {
	spec := connection.Spec{History: snapshot.ID(mt.ID), Volume: path, Owner: mt.Owner, ReadOnly: true}
	return m.connections.OpenExternal(ctx, mt.ID, spec, mt.trees[path], mt.Since)
}

// takeOverExternal makes no request, so a takeover does not wait for a bucket.
func (m *Manager) takeOverExternal(ctx context.Context, mt *mounted) error {
	m.makeTrees(mt)
	for path := range mt.External {
		if _, err := m.connectExternal(ctx, mt, path); err != nil {
			return err
		}
	}
	return nil
}

// unavailable says why the last request of each s3 route failed, by its path.
func (mt *mounted) unavailable() map[string]string {
	failures := map[string]string{}
	for path, tree := range mt.trees {
		if err := tree.Failure(); err != nil {
			failures[path] = err.Error()
		}
	}
	return failures
}
