// Package snapshot keeps histories: named sets of volumes, each with a stream of
// records and the snapshots made of it. It is part of the daemon, not a Go API:
// use package client.
package snapshot

import (
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/audit"
	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/store"
)

// lockPatience covers a killed worker that has not quite exited.
const lockPatience = 10 * time.Second

// Options configure a Library.
type Options struct {
	Log *slog.Logger
	// UserQuota and TenantQuota bound the bytes in an owner's live volumes. Zero is no bound.
	UserQuota, TenantQuota int64
	// Remote names the bucket, unless the home remembers it or has none. CacheBytes bounds what is kept of it.
	Remote     cluster.Config
	CacheBytes int64
	// Purging, if not nil, is a step of each erasure, for what the home holds beside the library.
	Purging func() error
}

// Library is everything that one home stores. It is safe for concurrent use.
type Library struct {
	options  Options
	streams  disk.Dir
	journals disk.Dir
	ring     *keys.Ring
	audit    *audit.Log
	index    *catalog.Catalog
	blobs    *cas.Store
	store    *store.Store
	remote   *remote // nil if the home has none
	closers  []func() error
	home     disk.Dir
	keys     disk.Dir
	views    sync.Map      // the root of each view, by a weak pointer to it
	upkeep   chan struct{} // holds a token while a collection or a check runs
	measured atomic.Pointer[Measurement]

	endUse       func()        // of erased histories
	suspicion    chan struct{} // that another host has erased an owner
	stopWatching func()

	consulted consulted
	commits   atomic.Uint64 // of all histories

	// naming serialises making and removing histories, and counting an owner's bytes. Take it before mu.
	naming   sync.Mutex
	accounts map[keys.Owner]*store.Account

	mu        sync.Mutex
	histories map[ID]*History

	ledgers sync.Map // by owner
}

// Open opens a home's store, which it makes if need be. The lock and the index are on the real disk, whatever the device.
func Open(home disk.Dir, options Options) (*Library, error) {
	if options.Log == nil {
		options.Log = slog.Default()
	}
	l := &Library{
		options: options, home: home, upkeep: make(chan struct{}, 1), suspicion: make(chan struct{}, 1),
		accounts: map[keys.Owner]*store.Account{}, histories: map[ID]*History{},
	}
	if err := l.open(l.home); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func (l *Library) open(home disk.Dir) error {
	lock, err := disk.Lock(home.Path("store.lock"), lockPatience)
	if err != nil {
		return err
	}
	l.closers = append(l.closers, lock.Close)
	home.KeepReserve()
	var packs disk.Dir
	for name, dir := range map[string]*disk.Dir{"keys": &l.keys, "packs": &packs, "streams": &l.streams, "journal": &l.journals} {
		if *dir, err = home.Sub(name); err != nil {
			return err
		}
	}
	stored, err := l.streams.Names()
	if err != nil {
		return err
	}
	if err := l.openKeys(len(stored) == 0); err != nil {
		return err
	}
	if err := l.openAudit(); err != nil {
		return err
	}
	if l.index, err = catalog.Open(home.Path("index"), l.streams, l.options.Log); err != nil {
		return err
	}
	l.closers = append(l.closers, l.index.Close)
	if l.blobs, err = l.openBlobs(packs.ForPacks()); err != nil {
		return err
	}
	l.closers = append(l.closers, l.blobs.Close)
	l.store, l.index.Dropped = store.New(l.blobs), l.blobs.Retire
	return l.resumeRemote()
}

// SealAll seals every open volume, so that the next start has little to replay.
func (l *Library) SealAll() (err error) {
	for _, h := range l.openHistories() {
		err = errors.Join(err, h.seal())
	}
	return err
}

// Close closes the store. What is not sealed stays in the journals.
func (l *Library) Close() (err error) {
	if l.remote != nil {
		l.remote.Close()
		l.remote.running.Wait()
	}
	if l.stopWatching != nil {
		l.stopWatching()
	}
	if l.closers != nil {
		l.upkeep <- struct{}{} // For good: a collection would take a closed history for a removed one.
	}
	for _, h := range l.openHistories() {
		err = errors.Join(err, h.close())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ledger := range l.ledgers.Range {
		err = errors.Join(err, ledger.(*Ledger).book.Close())
	}
	for _, closer := range slices.Backward(l.closers) {
		err = errors.Join(err, closer())
	}
	l.closers = nil
	return err
}

// StoredBytes returns the size of all packs.
func (l *Library) StoredBytes() int64 { return l.blobs.StoredBytes() }

// Tenants returns the name of every tenant that has stored something.
func (l *Library) Tenants() []string {
	var tenants []string
	for _, key := range l.ring.All() {
		if key.User == "" {
			tenants = append(tenants, key.Tenant)
		}
	}
	slices.Sort(tenants)
	return tenants
}

// writing runs work, and makes the blobs that it wrote durable.
func (l *Library) writing(key *keys.Key, work func(*cas.Writer) error) error {
	out := l.blobs.NewWriter(key)
	defer out.Abandon()
	if err := work(out); err != nil {
		return err
	}
	return out.Commit()
}

// adopt returns a state that an owner can hold: one that needs only that key and
// the tenant's, so that erasing any other user cannot break it.
func (l *Library) adopt(out *cas.Writer, key *keys.Key, state store.State) (store.State, error) {
	if state.Root.IsZero() {
		empty, err := l.store.Draft(out, state)
		if err != nil {
			return state, err
		}
		return empty.Finish()
	}
	tenant := l.ring.TenantOf(key)
	return l.store.Transfer(out, state, func(owner keys.Owner) bool { return owner == key.Owner || owner == tenant.Owner })
}

// Room returns about how many more bytes the home's disk takes.
func (l *Library) Room() int64 { return l.home.Room() }

// Home returns the home's directory.
func (l *Library) Home() disk.Dir { return l.home }

// Commits grows with every record of any history that this process writes.
func (l *Library) Commits() uint64 { return l.commits.Load() }
