package cluster

import (
	"cmp"
	"context"
	"encoding/binary"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/objects"
)

// Erasures are announced on a stream of the master's, which every host watches. Each host
// also says whose keys it has, so that an erasure can tell which hosts it has yet to reach.
const (
	erasuresStream = "erasures"
	holdersPrefix  = "holders/"
)

var holderFormat = disk.Format{Name: "list of a host's keys", Magic: "loamhld", Version: 1}

// erasures is what this worker has read and written of them.
type erasures struct {
	mu     sync.Mutex
	read   uint64
	owners []keys.Owner

	declaring sync.Mutex
	declared  []keys.Owner
}

// Holder is a host, and the owners whose keys it had when it last said.
type Holder struct {
	Host   Host         `cbor:"1,keyasint"`
	Time   time.Time    `cbor:"2,keyasint"`
	Owners []keys.Owner `cbor:"3,keyasint"`
}

// WatchInterval is how often a host looks for erasures.
func (c *Cluster) WatchInterval() time.Duration { return max(c.lease/6, time.Second) }

// Erased returns every owner that any host has erased.
func (c *Cluster) Erased() ([]keys.Owner, error) {
	if err := c.Lock(&c.erasures.mu); err != nil {
		return nil, err
	}
	defer c.erasures.mu.Unlock()
	err := c.readErasuresLocked()
	return slices.Clone(c.erasures.owners), err
}

func (c *Cluster) readErasuresLocked() error {
	newest, changes, err := c.Stream(c.Master, erasuresStream).Read(c.erasures.read)
	if err != nil || newest.Number == 0 {
		return err
	}
	for owner := range changes {
		if len(owner) != binary.Size(keys.Owner(0)) {
			return fault.Damaged.Errorf("%s is damaged", c.bucket.URL(streamsPrefix+erasuresStream))
		}
		c.erasures.owners = append(c.erasures.owners, keys.Owner(binary.BigEndian.Uint64([]byte(owner))))
	}
	slices.Sort(c.erasures.owners)
	c.erasures.read, c.erasures.owners = newest.Number, slices.Compact(c.erasures.owners)
	return nil
}

// Erase tells every host, for good, to erase owners. If it fails as fault.Unreachable, it may have.
func (c *Cluster) Erase(owners []keys.Owner) error {
	if err := c.Lock(&c.erasures.mu); err != nil {
		return err
	}
	defer c.erasures.mu.Unlock()
	for {
		if err := c.readErasuresLocked(); err != nil {
			return err
		}
		changes := Changes{}
		for _, owner := range owners {
			if _, known := slices.BinarySearch(c.erasures.owners, owner); !known {
				changes[string(binary.BigEndian.AppendUint64(nil, uint64(owner)))] = []byte{1}
			}
		}
		if len(changes) == 0 {
			return nil
		}
		if _, _, err := c.Stream(c.Master, erasuresStream).Append(c.erasures.read, Free, nil, changes); err != nil {
			return err
		}
	}
}

// Declare says whose keys this host has now, if that has changed.
func (c *Cluster) Declare(held func() []keys.Owner) error {
	x := &c.erasures
	if err := c.Lock(&x.declaring); err != nil {
		return err
	}
	defer x.declaring.Unlock()
	owners, name := held(), holdersPrefix+c.Self.ID
	if x.declared != nil && slices.Equal(owners, x.declared) {
		return nil
	}
	x.declared = nil
	err := c.Note(c.bucket.Put(c.ctx, name, seal(holderFormat, c.Master, name, Holder{c.Self, time.Now(), owners})))
	if err == nil {
		x.declared = append([]keys.Owner{}, owners...)
	}
	return err
}

// Holders returns the other hosts that have the key of any of some owners. Among, unless it is nil, are the only ones to ask.
func (c *Cluster) Holders(owners []keys.Owner, among []Holder) (holders []Holder, err error) {
	var hosts []string
	for _, holder := range among {
		hosts = append(hosts, holder.Host.ID)
	}
	if among == nil {
		var sizes map[string]int64
		sizes, err = c.Sizes(holdersPrefix)
		hosts = slices.Sorted(maps.Keys(sizes))
	}
	all := make([]Holder, len(hosts))
	var group errgroup.Group
	group.SetLimit(parallelRequests)
	for i, host := range hosts {
		group.Go(func() error {
			content, err := c.Fetch(holdersPrefix + host)
			if content == nil || host == c.Self.ID {
				return err
			}
			return c.unseal(holderFormat, c.Master, holdersPrefix+host, content, &all[i])
		})
	}
	if failure := group.Wait(); err != nil || failure != nil {
		return nil, cmp.Or(err, failure)
	}
	return slices.DeleteFunc(all, func(holder Holder) bool {
		return !slices.ContainsFunc(owners, func(owner keys.Owner) bool { _, has := slices.BinarySearch(holder.Owners, owner); return has })
	}), nil
}

// StreamsOf returns the prefix of an owner's ledger and histories.
func StreamsOf(owner keys.Owner) string { return streamsPrefix + owner.String() }

// Purge deletes every version of the objects below a prefix, and returns how many there were, and their size.
func (c *Cluster) Purge(ctx context.Context, prefix string, dryRun bool) (count int, bytes int64, err error) {
	versions, err := c.bucket.Versions(ctx, prefix)
	for _, version := range versions {
		bytes += version.Size
	}
	if err == nil && !dryRun {
		err = objects.Purge(ctx, c.bucket, versions)
	}
	return len(versions), bytes, c.noteUnlessRefused(ctx, err)
}

// Shred deletes every version of an object, or with keepCurrent the old ones.
func (c *Cluster) Shred(name string, keepCurrent bool) error {
	versions, err := c.bucket.Versions(c.ctx, name)
	if err != nil {
		return c.noteUnlessRefused(c.ctx, err)
	}
	versions = slices.DeleteFunc(versions, func(version objects.Version) bool { return version.Name != name || version.Current && keepCurrent })
	return c.noteUnlessRefused(c.ctx, objects.Purge(c.ctx, c.bucket, versions))
}
