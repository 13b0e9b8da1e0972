// Package connection keeps one FUSE connection for each volume in use. Sandboxes
// that use the same volume share it, and with it the kernel's caches and locks.
package connection

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/fs"
	"github.com/loamfs/loam/internal/external"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/supervisor"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// Why Open refuses to share a connection.
var (
	ErrOtherWriter = errors.New("the volume has its one writer already")
	ErrOtherOwner  = errors.New("the volume is mounted under another owner")
)

// Keeper holds descriptors for the next worker.
type Keeper interface {
	Deposit(key string, item supervisor.Item) error
	Withdraw(key string) error
	// Answered tells it that this worker has answered a request.
	Answered()
}

const depositPrefix = "volume/"

// Spec describes a connection.
type Spec struct {
	History     snapshot.ID
	Volume      string       // Its path in the history.
	Frozen      *store.State // Serves this state instead of the live volume.
	Owner       client.Owner
	ReadOnly    bool
	Setuid      bool
	MountPoints []string // That a frozen state is shown with.
}

// ID names the connection. A live volume has one whatever the owner, since two
// would not be coherent; a frozen state has one for each way of showing it.
func (s Spec) ID() string {
	if s.Frozen == nil {
		s = Spec{History: s.History, Volume: s.Volume}
	}
	encoded, err := cbor.Marshal(s)
	if err != nil {
		panic(err) // A Spec holds only plain data.
	}
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:12])
}

// Access is what a mount may do through a connection.
type Access int

// The levels of access.
const (
	Read Access = iota
	Write
	WriteAlone // Excludes every other writer.
)

// Table is the set of connections. It is safe for concurrent use.
type Table struct {
	home   string
	log    *slog.Logger
	pool   *fs.Pool
	mounts *mount.Table
	keeper Keeper

	mu        sync.Mutex // Guards the maps, and each connection's users and closed.
	open      map[string]*connection
	inherited map[string][]*os.File // From the previous worker, and not yet claimed.
}

type connection struct {
	id     string
	spec   Spec
	files  []*os.File // The device and the session.
	served *fs.Conn
	users  map[string]Access // By mount id.
	closed chan struct{}     // Made when the last user leaves.
}

// NewTable returns a table that takes over the connections in held as they are opened again.
func NewTable(home string, log *slog.Logger, pool *fs.Pool, mounts *mount.Table, keeper Keeper, held map[string]supervisor.Item) *Table {
	t := &Table{home: home, log: log, pool: pool, mounts: mounts, keeper: keeper,
		open: map[string]*connection{}, inherited: map[string][]*os.File{}}
	for key, item := range held {
		if id, ok := strings.CutPrefix(key, depositPrefix); ok {
			t.inherited[id] = item.Files
		}
	}
	return t
}

// Open makes user, a mount, one of the users of a connection and returns the
// directory where it is mounted. The user keeps volume open until Release.
func (t *Table) Open(ctx context.Context, user string, access Access, spec Spec, volume *store.Volume) (string, error) {
	return t.use(ctx, user, access, spec, fs.Config{Volume: volume})
}

// OpenExternal is Open for an external tree, whose directories show the time since.
func (t *Table) OpenExternal(ctx context.Context, user string, spec Spec, tree *external.Tree, since time.Time) (string, error) {
	return t.use(ctx, user, Read, spec, fs.Config{External: tree, Since: since})
}

// use takes a config that says only what to serve.
func (t *Table) use(ctx context.Context, user string, access Access, spec Spec, config fs.Config) (string, error) {
	id := spec.ID()
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.open[id]
	for ; c != nil && c.closed != nil; c = t.open[id] {
		t.mu.Unlock()
		<-c.closed
		t.mu.Lock()
	}
	if c == nil {
		c = &connection{id: id, spec: spec, users: map[string]Access{}}
		if err := t.serve(ctx, c, config); err != nil {
			return "", err
		}
		t.open[id] = c
	}
	if err := c.admit(user, access, spec.Owner); err != nil {
		return "", err
	}
	c.users[user] = max(c.users[user], access)
	return t.mounts.VolumeDir(id), nil
}

// Follow makes user a reader of a live volume, if a writer has it open under the
// same owner. A reader never opens one, or it would fix the owner for the writer.
func (t *Table) Follow(user string, spec Spec) (dir string, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	c := t.open[spec.ID()]
	if c == nil || c.spec.Owner != spec.Owner || len(c.writers()) == 0 {
		return "", false
	}
	c.users[user] = max(c.users[user], Read)
	return t.mounts.VolumeDir(c.id), true
}

func (c *connection) writers() (users []string) {
	for user, access := range c.users {
		if access > Read {
			users = append(users, user)
		}
	}
	return users
}

func (c *connection) admit(user string, access Access, owner client.Owner) error {
	others := Read
	for other, theirs := range c.users {
		if other != user {
			others = max(others, theirs)
		}
	}
	switch {
	case min(access, others) > Read && max(access, others) == WriteAlone:
		return ErrOtherWriter
	case owner != c.spec.Owner:
		return ErrOtherOwner
	}
	return nil
}

func (t *Table) serve(ctx context.Context, c *connection, config fs.Config) (err error) {
	defer func() {
		if err != nil {
			err = errors.Join(err, t.abort(c.id, c.files), t.mounts.UnmountVolumes(ctx, c.id))
		}
	}()
	if c.files = t.inherited[c.id]; c.files != nil {
		delete(t.inherited, c.id)
	} else if err := t.mount(c); err != nil {
		return err
	}
	c.served, err = t.pool.Serve(fs.Config{
		Device: c.files[0], Session: c.files[1], Volume: config.Volume, External: config.External, Since: config.Since,
		UID: c.spec.Owner.UID, GID: c.spec.Owner.GID, ReadOnly: c.spec.ReadOnly,
		MountPoint: t.mounts.VolumeDir(c.id), SpaceDir: t.home, Answered: t.keeper.Answered,
	})
	return err
}

func (t *Table) mount(c *connection) error {
	device, err := t.mounts.MountVolume(c.id, mount.VolumeOptions{ReadOnly: c.spec.ReadOnly, Setuid: c.spec.Setuid})
	if err != nil {
		return err
	}
	c.files = append(c.files, device)
	session, err := fs.NewSession()
	if err != nil {
		return err
	}
	c.files = append(c.files, session)
	return t.keeper.Deposit(depositPrefix+c.id, supervisor.Item{Files: c.files})
}

// abort closes every copy of a connection's descriptors, which cuts off whoever still has it mounted.
func (t *Table) abort(id string, files []*os.File) error {
	err := t.keeper.Withdraw(depositPrefix + id)
	for _, file := range files {
		err = errors.Join(err, file.Close())
	}
	return err
}

// Release takes user out of all its connections, and ends those that nobody else uses.
func (t *Table) Release(ctx context.Context, user string) error {
	unused := t.leave(user)
	if len(unused) == 0 {
		return nil
	}
	var ids []string
	var errs []error
	for _, c := range unused {
		ids = append(ids, c.id)
		errs = append(errs, c.served.Flush())
	}
	errs = append(errs, t.mounts.UnmountVolumes(ctx, ids...))
	for _, c := range unused {
		errs = append(errs, c.served.Close(), t.abort(c.id, c.files))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range unused {
		delete(t.open, c.id)
		close(c.closed)
	}
	return errors.Join(errs...)
}

func (t *Table) leave(user string) (unused []*connection) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, c := range t.open {
		if _, uses := c.users[user]; !uses {
			continue
		}
		if delete(c.users, user); len(c.users) == 0 {
			c.closed = make(chan struct{})
			unused = append(unused, c)
		}
	}
	return unused
}

// Split returns the ids of user's connections: those that it uses alone, and the rest.
func (t *Table) Split(user string) (alone, shared []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, c := range t.open {
		switch _, uses := c.users[user]; {
		case uses && len(c.users) == 1:
			alone = append(alone, id)
		case uses:
			shared = append(shared, id)
		}
	}
	return alone, shared
}

// Writers returns the mounts that may write to a live volume.
func (t *Table) Writers(history snapshot.ID, volume string) []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if c := t.open[Spec{History: history, Volume: volume}.ID()]; c != nil {
		return c.writers()
	}
	return nil
}

// FinishTakeover aborts the inherited connections that no mount claimed, and returns the ids of the rest.
func (t *Table) FinishTakeover() (ids []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, files := range t.inherited {
		if err := t.abort(id, files); err != nil {
			t.log.Warn("abort an unclaimed connection", "volume", id, "error", err)
		}
	}
	clear(t.inherited)
	for id := range t.open {
		ids = append(ids, id)
	}
	return ids
}
