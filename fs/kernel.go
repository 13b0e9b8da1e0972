package fs

import (
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/store"
)

// barrierName is invalidated only to wait for a directory's lock. It does no harm if it exists.
const barrierName = ".loam-barrier"

// kernel is a connection as its volume sees it.
type kernel struct{ conn *Conn }

func (k kernel) Knows(ino store.Ino) bool  { return k.conn.session.knows(ino) }
func (k kernel) IsOpen(ino store.Ino) bool { return k.conn.session.isOpen(ino) }

func (k kernel) IsOpenToWrite(ino store.Ino) bool { return k.conn.session.opens(ino).writable > 0 }

func (k kernel) Flush() error {
	inos := k.conn.session.mappable()
	if len(inos) == 0 {
		return nil
	}
	h, err := startHelper(k.conn.config.Device, jobFlush, k.conn.config.MountPoint)
	if err != nil {
		return err
	}
	k.conn.flushers.Store(h.pid(), true)
	defer k.conn.flushers.Delete(h.pid())
	for _, ino := range inos {
		h.send(invalidateInode(ino, true))
	}
	return h.Fire()
}

// isFlusher reports whether a thread is a flush helper's.
func (c *Conn) isFlusher(thread uint32) bool {
	for pid := range c.flushers.Range {
		if unix.Tgkill(pid.(int), int(thread), 0) == nil {
			return true
		}
	}
	return false
}

func (k kernel) NewNotifier() (store.Notifier, error) {
	h, err := startHelper(k.conn.config.Device, jobNotify)
	if err != nil {
		return nil, err
	}
	n := &notifier{helper: h, session: k.conn.session}
	if k.conn.session.header.offered&fuse.CAP_HAS_EXPIRE_ONLY != 0 {
		n.expireOnly = fuse.EXPIRE_ONLY
	}
	return n, nil
}

type notifier struct {
	*helper
	session *session
	// expireOnly leaves an entry in place until its next use, so that a process inside it keeps its path.
	expireOnly uint32
}

func (n *notifier) Arm(invalidation *store.Invalidation) error {
	for _, dir := range invalidation.Directories {
		n.send(invalidateEntry(store.Place{Dir: dir, Name: barrierName}, 0))
	}
	for _, at := range invalidation.Names {
		n.send(invalidateEntry(at, 0))
	}
	for _, at := range invalidation.NewDirectories {
		n.send(invalidateEntry(at, n.expireOnly))
	}
	for _, dir := range invalidation.Listings {
		n.send(invalidateInode(dir, true))
	}
	for _, ino := range invalidation.Attributes {
		n.send(invalidateInode(ino, false))
	}
	n.session.header.notifier = uint64(n.pid())
	return n.out.Flush()
}

func (n *notifier) Fire() error {
	defer n.session.notified()
	return n.helper.Fire()
}

// notified follows the end of an armed helper.
func (s *session) notified() {
	s.header.notifier = 0
	s.dropRefusals()
}

// notification frames a message to the kernel. go-fuse's codes are negated.
func notification(code int32, body []byte) []byte {
	header := fuse.OutHeader{Length: uint32(outHeaderSize + len(body)), Status: -code}
	return slices.Concat(bytesOf(&header), body)
}

func invalidateEntry(at store.Place, flags uint32) []byte {
	body := fuse.NotifyInvalEntryOut{Parent: uint64(at.Dir), NameLen: uint32(len(at.Name)), Flags: flags}
	return notification(fuse.NOTIFY_INVAL_ENTRY, slices.Concat(bytesOf(&body), []byte(at.Name), []byte{0}))
}

// invalidateInode drops an inode's attributes, and its pages after writing the dirty ones.
func invalidateInode(ino store.Ino, pages bool) []byte {
	body := fuse.NotifyInvalInodeOut{Ino: uint64(ino), Off: -1}
	if pages {
		body.Off = 0
	}
	return notification(fuse.NOTIFY_INVAL_INODE, bytesOf(&body))
}
