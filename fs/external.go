package fs

import (
	"context"
	"errors"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/maypok86/otter/v2"
	"golang.org/x/time/rate"

	"github.com/loamfs/loam/internal/external"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/store"
)

const (
	// externalEntrySeconds is how long the kernel trusts a name that it has found. Opening always asks the bucket.
	externalEntrySeconds = 60
	// externalPatience bounds a request whose bytes keep trickling in. Silence ends it sooner.
	externalPatience = time.Minute
	// maxListings is how many open directories keep a page. Any other fetches it again.
	maxListings = 256
)

// externalOperations serve an external tree. Its mount is read-only, so the kernel sends no change.
var externalOperations = [...]operation{
	1:             {handle: aside((*request).lookupExternal)},
	opForget:      operations[opForget],
	3:             {handle: (*request).getAttrExternal},
	14:            {handle: aside((*request).openExternal)},
	opRead:        {handle: aside((*request).readExternal)},
	17:            {handle: (*request).statfsExternal},
	18:            {handle: (*request).releaseExternal},
	26:            operations[26],
	27:            {handle: (*request).openDirExternal},
	opReadDir:     {handle: aside((*request).listExternal)},
	29:            {handle: (*request).releaseDirExternal},
	opInterrupt:   operations[opInterrupt],
	39:            operations[39],
	opBatchForget: operations[opBatchForget],
	opReadDirPlus: {handle: aside((*request).listExternal)},
}

// externalConn is the part of a connection that serves an external tree.
// What it has for a handle is only a cache, which a next worker makes anew.
type externalConn struct {
	tree     *external.Tree
	nodes    nodes
	listings *otter.Cache[uint64, *external.Listing] // By handle.
	files    sync.Map                                // *external.File by handle.
	logging  rate.Sometimes                          // A sandbox can repeat a failure at will.

	asides   sync.WaitGroup
	stopping context.Context
	stop     context.CancelFunc
}

func (c *Conn) startExternal() (err error) {
	e := &externalConn{tree: c.config.External, nodes: nodes{file: c.config.Session, session: c.session},
		listings: otter.Must(&otter.Options[uint64, *external.Listing]{MaximumSize: maxListings}),
		logging:  rate.Sometimes{First: 10, Interval: time.Minute}}
	e.stopping, e.stop = context.WithCancel(context.Background())
	c.external, c.operations = e, externalOperations[:]
	var inherited []*request
	if c.session.header.serving != 0 {
		if inherited, err = c.inherit(); err != nil {
			return err
		}
	}
	return c.join(inherited)
}

// stopExternal does not wait for the network. It leaves the requests in hand to the next worker, as a death would.
func (c *Conn) stopExternal() {
	c.external.stop()
	c.leave()
	c.external.asides.Wait()
	for _, file := range c.external.files.Range {
		file.(*external.File).Close()
	}
}

// aside answers from a goroutine, so that a request that waits on the network holds no reader and none of its buffers.
func aside(handle func(*request, context.Context) error) func(*request) error {
	run := func(r *request) error {
		ctx, cancel := context.WithTimeout(r.external.stopping, externalPatience)
		defer cancel()
		err := handle(r, ctx)
		if err != nil && r.external.stopping.Err() != nil {
			r.seat = 0 // It stays on the desk.
			return errNoReply
		}
		return err
	}
	return func(r *request) error {
		if r.resent { // In place, for the count of deaths over it.
			return run(r)
		}
		room := blockSize
		if opcode := r.header.Opcode; opcode == opRead || opcode == opReadDir || opcode == opReadDirPlus {
			room += int(min(as[fuse.ReadIn](r.in).Size, maxTransfer))
		}
		moved := &request{in: slices.Clone(r.in[:r.length+blockSize]), seat: r.seat}
		moved.begin(r.Conn, r.length)
		if r.seat != 0 {
			r.in, r.seat = r.own, 0
		}
		r.external.asides.Go(func() {
			moved.out = make([]byte, room)
			moved.reply(run(moved))
		})
		return errNoReply
	}
}

func (r *request) externalErrno(err error) syscall.Errno {
	if errors.Is(err, objects.ErrChanged) {
		return syscall.ESTALE // To an open, the kernel looks the name up again and opens the new version.
	}
	r.external.logging.Do(func() {
		r.pool.log.Error("an operation on an s3 route failed", "mount", r.config.MountPoint, "opcode", r.header.Opcode, "error", err)
	})
	if errors.Is(err, fault.Refused) {
		return syscall.EACCES
	}
	return syscall.EIO
}

func (c *Conn) presentExternal(entry objects.Item) fuse.Attr {
	// One link, even for a directory, tells find that the count means nothing.
	a := store.Attr{Ino: inoOf(entry.Key), Mode: syscall.S_IFREG | 0o644, Links: 1, UID: store.Owner, GID: store.Owner,
		Size: entry.Size, Allocated: entry.Size, Mtime: store.Time{Sec: max(0, entry.Modified.Unix())}}
	if external.IsDir(entry) {
		a.Mode, a.Mtime = syscall.S_IFDIR|0o755, store.TimeOf(c.config.Since)
	}
	a.Atime, a.Ctime = a.Mtime, a.Mtime
	return c.present(&a)
}

func (c *Conn) entryOut(id store.Ino, entry objects.Item) fuse.EntryOut {
	return fuse.EntryOut{NodeId: uint64(id), EntryValid: externalEntrySeconds, AttrValid: forever, Attr: c.presentExternal(entry)}
}

func (r *request) lookupExternal(ctx context.Context) error {
	dir, err := r.external.nodes.entry(r.ino())
	if err != nil {
		return err
	}
	_, payload := input[fuse.InHeader](r)
	name, _ := cutName(payload)
	entry, err := r.external.tree.Lookup(ctx, dir.Key, name)
	if err != nil {
		return err
	}
	id, err := r.external.nodes.add(entry, true)
	*output[fuse.EntryOut](r) = r.entryOut(id, entry)
	return err
}

func (r *request) getAttrExternal() error {
	entry, err := r.external.nodes.entry(r.ino())
	*output[fuse.AttrOut](r) = fuse.AttrOut{AttrValid: forever, Attr: r.presentExternal(entry)}
	return err
}

func (r *request) statfsExternal() error {
	*output[fuse.StatfsOut](r) = fuse.StatfsOut{Bsize: blockSize, Frsize: blockSize, NameLen: external.MaxName}
	return nil
}

func (r *request) externalFile(handle uint64) (*external.File, error) {
	file, ok := r.external.files.Load(handle)
	if !ok {
		version, err := r.external.nodes.entry(r.ino())
		if err != nil {
			return nil, err
		}
		file, _ = r.external.files.LoadOrStore(handle, r.external.tree.Open(version))
	}
	return file.(*external.File), nil
}

func (e *externalConn) closeFile(handle uint64) {
	if file, ok := e.files.LoadAndDelete(handle); ok {
		file.(*external.File).Close()
	}
}

func (r *request) openExternal(ctx context.Context) error {
	file, err := r.externalFile(r.number())
	if err == nil {
		err = file.Check(ctx)
	}
	if err != nil {
		r.external.closeFile(r.number())
	}
	*output[fuse.OpenOut](r) = fuse.OpenOut{Fh: r.number(), OpenFlags: fuse.FOPEN_KEEP_CACHE | fuse.FOPEN_NOFLUSH}
	return err
}

func (r *request) readExternal(ctx context.Context) error {
	in, _ := input[fuse.ReadIn](r)
	file, err := r.externalFile(in.Fh)
	if err != nil {
		return err
	}
	length, err := file.ReadAt(ctx, r.out[r.replied:][:min(in.Size, maxTransfer)], int64(in.Offset))
	r.replied += length
	return err
}

func (r *request) releaseExternal() error {
	in, _ := input[fuse.ReleaseIn](r)
	r.external.closeFile(in.Fh)
	return nil
}
