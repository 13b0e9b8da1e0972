// Package fs serves one volume, or one external tree, as one FUSE connection. It only translates:
// semantics are in package store. It is part of the daemon, not a Go API: use package client.
//
// A node id is the inode number. The kernel caches everything without expiry,
// writes through, and keeps locks and permission checks to itself.
package fs

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/external"
	"github.com/loamfs/loam/store"
)

// Config describes a connection.
type Config struct {
	// Device is the mounted /dev/fuse, and Session comes from NewSession. Both stay the caller's.
	Device, Session *os.File
	// Either Volume or External is served. The directories of External show the time Since.
	Volume   *store.Volume
	External *external.Tree
	Since    time.Time
	// UID and GID are what the symbolic owner is shown as.
	UID, GID   uint32
	ReadOnly   bool
	MountPoint string
	// SpaceDir is a directory on the disk that holds the store.
	SpaceDir string
	// Answered, if set, follows every reply, so it must cost next to nothing.
	Answered func()
}

// Conn is a connection that is being served.
type Conn struct {
	config     Config
	pool       *Pool
	volume     *store.Volume
	external   *externalConn // in place of a volume
	operations []operation
	device     int
	session    *session
	closing    sync.Once
	flushers   sync.Map     // the process ids of the flush helpers at work
	slow       atomic.Int32 // above zero while its requests have lately been slow

	// serving is held for reading from the read of a request to its reply.
	serving sync.RWMutex
	stopped bool
}

// Serve starts on a new connection, or takes one over from an earlier worker.
func (p *Pool) Serve(config Config) (*Conn, error) {
	session, err := openSession(config.Session)
	if err != nil {
		return nil, err
	}
	config.ReadOnly = config.ReadOnly || config.External != nil || !config.Volume.Durable()
	c := &Conn{config: config, pool: p, volume: config.Volume, operations: operations[:], device: int(config.Device.Fd()), session: session}
	if err := c.start(); err != nil {
		return nil, errors.Join(err, session.close())
	}
	return c, nil
}

func (c *Conn) start() (err error) {
	if err := unix.SetNonblock(c.device, true); err != nil {
		return err
	}
	if c.config.External != nil {
		return c.startExternal()
	}
	if err := c.volume.Attach(kernel{c}); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			c.volume.Detach(func() {})
		}
	}()
	header := c.session.header
	var inherited []*request
	if header.offered == 0 {
		err = c.volume.ReclaimAll() // Left by a daemon that died with its mounts.
	}
	if header.serving != 0 && err == nil {
		inherited, err = c.inherit()
	}
	if err != nil {
		return err
	}
	ids := make([]uint64, len(inherited))
	for i, r := range inherited {
		ids[i] = r.id()
	}
	c.volume.ExpectResent(ids)
	c.awaitNotifier()
	return c.join(inherited)
}

// join has the pool serve the connection, and answers what an earlier worker left.
func (c *Conn) join(inherited []*request) error {
	c.session.header.serving = 1
	if err := c.pool.add(c); err != nil {
		return err
	}
	if len(inherited) > 0 {
		c.serving.RLock()
		go func() {
			defer c.serving.RUnlock()
			c.answerInherited(inherited)
		}()
	}
	return nil
}

// Flush returns once the stores made so far through shared mappings are in the volume.
func (c *Conn) Flush() error {
	if c.external != nil {
		return nil
	}
	return c.volume.Flush()
}

// Close stops serving for good, after the requests in hand. The caller then
// closes every copy of the device, which ends the connection for whoever still uses it.
func (c *Conn) Close() error {
	if c.external != nil {
		return c.stop()
	}
	return errors.Join(c.stop(), c.volume.ReclaimAll())
}

// stop leaves the connection as a next worker can take it over.
func (c *Conn) stop() (err error) {
	c.closing.Do(func() {
		if c.external != nil {
			c.stopExternal()
		} else {
			c.volume.Detach(c.leave)
			c.session.header.serving = 0
		}
		err = c.session.close()
	})
	return err
}

// leave returns when no reader has a request of the connection, or will take one.
func (c *Conn) leave() {
	c.pool.remove(c)
	c.serving.Lock()
	defer c.serving.Unlock()
	c.stopped = true
}
