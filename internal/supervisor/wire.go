package supervisor

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

const (
	maxFiles     = 16
	maxDataBytes = 16 << 20
)

type op string

const (
	opListener op = "listener" // to the worker, at its start
	opDeposit  op = "deposit"  // to the supervisor, and back to each new worker
	opWithdraw op = "withdraw"
	opReady    op = "ready"
	opAnswered op = "answered" // the worker has answered its first request
	opFail     op = "fail"
	opOrder    op = "order" // asked for by the worker, or given to it
	opDone     op = "done"  // ends the hand-over, and answers each message of the worker
)

// parcel is descriptors and bytes. The descriptors are bare numbers because an
// os.File would join the runtime's poller, which would then wake this process
// for every request on every mount.
type parcel struct {
	fds  []int
	data []byte
}

func (p parcel) close() {
	for _, fd := range p.fds {
		_ = unix.Close(fd)
	}
}

// message is one frame on the socket pair. An upgraded worker talks to an old
// supervisor, so fields and operations may be added but never changed.
//
//	headerLength[4] dataLength[4] header[headerLength] data[dataLength]
//
// Lengths are little-endian and the header is JSON. Descriptors travel with the lengths.
type message struct {
	Op      op       `json:"op"`
	Key     string   `json:"key,omitempty"`
	Failure *failure `json:"failure,omitempty"`
	parcel
}

// failure is an error on its way to another process.
type failure struct {
	Kind    fault.Kind `json:"kind"`
	Message string     `json:"message"`
}

func failureOf(err error) *failure {
	if err == nil {
		return nil
	}
	return &failure{Kind: fault.KindOf(err), Message: err.Error()}
}

func (f *failure) err() error {
	if f == nil {
		return nil
	}
	return f.Kind.Errorf("%s", f.Message)
}

// wire is one end of the socket pair. It allows one sender and one receiver at a time.
type wire struct{ conn *net.UnixConn }

func newWire() (ours *wire, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	if ours, err = adoptWire(fds[0]); err != nil {
		_ = unix.Close(fds[1])
		return nil, nil, err
	}
	return ours, os.NewFile(uintptr(fds[1]), "supervisor"), nil
}

func adoptWire(fd int) (*wire, error) {
	file := os.NewFile(uintptr(fd), "wire")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("not a unix socket"), conn.Close())
	}
	return &wire{conn: unixConn}, nil
}

func (w *wire) close() { _ = w.conn.Close() }

func (w *wire) send(m message) error {
	header, err := json.Marshal(m)
	if err != nil {
		return err
	}
	lengths := binary.LittleEndian.AppendUint32(nil, uint32(len(header)))
	lengths = binary.LittleEndian.AppendUint32(lengths, uint32(len(m.data)))
	var rights []byte
	if len(m.fds) > 0 {
		rights = unix.UnixRights(m.fds...)
	}
	if _, _, err := w.conn.WriteMsgUnix(lengths, rights, nil); err != nil {
		return err
	}
	_, err = w.conn.Write(append(header, m.data...))
	return err
}

func (w *wire) receive() (m message, err error) {
	defer func() {
		if err != nil {
			m.close()
		}
	}()
	var lengths [8]byte
	rights := make([]byte, unix.CmsgSpace(4*maxFiles))
	n, rightsLength, flags, _, err := w.conn.ReadMsgUnix(lengths[:], rights)
	if err != nil {
		return m, err
	}
	if m.fds, err = parseRights(rights[:rightsLength]); err != nil {
		return m, err
	}
	if flags&unix.MSG_CTRUNC != 0 {
		return m, errors.New("descriptors were lost on the way; raise the limit on open files")
	}
	if _, err := io.ReadFull(w.conn, lengths[n:]); err != nil {
		return m, err
	}
	err = m.decode(lengths, w.conn)
	return m, err
}

// decode reads what follows the lengths.
func (m *message) decode(lengths [8]byte, in io.Reader) error {
	headerLength, dataLength := int64(binary.LittleEndian.Uint32(lengths[:])), int64(binary.LittleEndian.Uint32(lengths[4:]))
	if max(headerLength, dataLength) > maxDataBytes {
		return fmt.Errorf("a message is larger than %d bytes", maxDataBytes)
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, in, headerLength+dataLength); err != nil {
		return err
	}
	m.data = body.Bytes()[headerLength:]
	return json.Unmarshal(body.Bytes()[:headerLength], m)
}

// messages delivers what arrives. At the first fault it hangs up and closes the channel.
func (w *wire) messages() <-chan message {
	arrived := make(chan message)
	go func() {
		defer close(arrived)
		defer w.close()
		for {
			m, err := w.receive()
			if err != nil {
				return
			}
			arrived <- m
		}
	}()
	return arrived
}

func parseRights(control []byte) ([]int, error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	return unix.ParseUnixRights(&messages[0])
}
