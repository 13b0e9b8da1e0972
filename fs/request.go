package fs

import (
	"bytes"
	"errors"
	"syscall"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/store"
)

const (
	maxTransfer = 1 << 20
	bufferBytes = maxTransfer + 16<<10
	// largeTransfer takes long enough to be worth another thread's waking.
	largeTransfer = 128 << 10
	// resentBit marks the number of a request that an earlier worker may have read.
	resentBit = 1 << 63

	outHeaderSize = int(unsafe.Sizeof(fuse.OutHeader{}))
)

// errNoReply is for the requests that the kernel wants no answer to.
var errNoReply = errors.New("no reply")

// as views the start of a buffer as a struct of the protocol.
func as[T any](buffer []byte) *T { return (*T)(unsafe.Pointer(unsafe.SliceData(buffer))) }

func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// request is the request in a reader's hand, and its reply so far.
type request struct {
	*Conn
	in, out []byte
	header  *fuse.InHeader
	length  int // of the request
	replied int // bytes of out in use
	changes bool
	resent  bool // an earlier worker had it in hand

	// While the request is at the desk, seat is its place plus one, and own is the reader's buffer.
	seat int
	own  []byte
}

// receive reads a connection's next request.
func (r *request) receive(c *Conn) syscall.Errno {
	if !c.session.canResend() {
		return r.receiveAtDesk(c)
	}
	length, errno := transfer(unix.SYS_READ, c.device, r.in)
	if errno == 0 {
		r.begin(c, length)
	}
	return errno
}

func (r *request) begin(c *Conn, length int) {
	r.Conn, r.header, r.length, r.replied, r.changes = c, as[fuse.InHeader](r.in), length, outHeaderSize, false
	r.resent = r.header.Unique&resentBit != 0
}

// input returns a request's fixed part, header included, and what follows it.
func input[T any](r *request) (*T, []byte) {
	in := as[T](r.in)
	return in, r.in[min(int(unsafe.Sizeof(*in)), r.length):r.length]
}

// output adds a zeroed struct to the reply.
func output[T any](r *request) *T {
	out := as[T](r.out[r.replied:])
	*out = *new(T)
	r.replied += int(unsafe.Sizeof(*out))
	return out
}

func (r *request) write(text string) { r.replied += copy(r.out[r.replied:], text) }

// cutName splits off a name that ends in a zero byte.
func cutName(payload []byte) (name string, rest []byte) {
	before, rest, _ := bytes.Cut(payload, []byte{0})
	return string(before), rest
}

func (r *request) ino() store.Ino { return store.Ino(r.header.NodeId) }

// place is the name that starts payload, in the request's directory.
func (r *request) place(payload []byte) store.Place {
	name, _ := cutName(payload)
	return store.Place{Dir: r.ino(), Name: name}
}

func (r *request) number() uint64 { return r.header.Unique &^ resentBit }

func (r *request) id() uint64 { return r.session.header.firstRequest + r.number() }

// change identifies a request that changes the volume.
func (r *request) change() store.Request {
	r.changes = true
	return store.Request{ID: r.id(), Resent: r.resent, Retry: r.followsRefusal(), Thread: r.header.Pid}
}

func (r *request) likelyToWait() bool {
	switch r.header.Opcode {
	case opFsync, opFsyncDir:
		return true
	case opRead:
		return as[fuse.ReadIn](r.in).Size >= largeTransfer && r.external == nil
	}
	return r.length >= largeTransfer
}

// answer handles the request and replies. A panic ends the worker, whose successor starts from sound state.
func (r *request) answer() {
	r.reply(r.perform())
}

func (r *request) perform() error {
	switch opcode := int(r.header.Opcode); {
	case opcode >= len(r.operations) || r.operations[opcode].handle == nil:
		return syscall.ENOSYS
	case r.operations[opcode].changes && r.config.ReadOnly:
		return syscall.EROFS
	case opcode == opFsync && r.isFlusher(r.header.Pid):
		// It only collects pages for a seal, and the kernel keeps the file's writers waiting meanwhile.
		return nil
	default:
		return r.operations[opcode].handle(r)
	}
}

func (r *request) reply(err error) {
	if err == errNoReply { //nolint:errorlint // It is never wrapped.
		r.leaveDesk()
		return
	}
	reply := as[fuse.OutHeader](r.out)
	*reply = fuse.OutHeader{Length: uint32(r.replied), Unique: r.header.Unique}
	if err != nil {
		errno := r.errno(err)
		r.noteRefusal(errno)
		reply.Length, reply.Status = uint32(outHeaderSize), -int32(errno)
	}
	// ENOENT means that the connection was aborted meanwhile.
	if _, err := transfer(unix.SYS_WRITE, r.device, r.out[:reply.Length]); err != 0 && err != unix.ENOENT {
		r.pool.log.Error("the kernel refused a reply", "opcode", r.header.Opcode, "error", err)
	}
	if r.changes {
		r.volume.Answered(r.id())
		r.endRefusal()
	}
	r.leaveDesk()
	if r.config.Answered != nil {
		r.config.Answered()
	}
}

// errno passes on what the caller did wrong. Anything else is the store's
// failure, and is logged: a missing pack must not look like a missing file.
func (r *request) errno(err error) syscall.Errno {
	if errno, ok := err.(syscall.Errno); ok { //nolint:errorlint // A wrapped one is from the host's disk.
		return errno
	}
	if r.external != nil {
		return r.externalErrno(err)
	}
	path, _ := r.volume.Path(r.ino())
	r.pool.log.Error("a file operation failed", "mount", r.config.MountPoint, "path", "/"+path, "opcode", r.header.Opcode, "error", err)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return syscall.ENOSPC
	}
	return syscall.EIO
}
