package fs

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// HelperName is the argv[0] under which the binary must call RunHelper.
const HelperName = "loam-notify"

const (
	jobNotify = "notify"
	jobFlush  = "flush"

	helperDevice = 3
	// fuseHandleType is how the kernel marks a file handle that holds a node id and a generation.
	fuseHandleType = 0x81
)

// helper is a child process for the calls that wait on the mount. A worker killed
// in such a call could not die until its successor answered, and would keep the
// home's lock from that successor. The helper acts when its input ends, so the
// worker's death delivers what it had armed.
type helper struct {
	command *exec.Cmd
	pipe    io.Closer
	out     *bufio.Writer
	stderr  bytes.Buffer
}

func startHelper(device *os.File, args ...string) (*helper, error) {
	h := &helper{}
	h.command = &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{HelperName}, args...), Dir: "/",
		ExtraFiles: []*os.File{device}, Stderr: &h.stderr,
	}
	pipe, err := h.command.StdinPipe()
	if err == nil {
		err = h.command.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the %s helper: %w", args[0], err)
	}
	h.pipe, h.out = pipe, bufio.NewWriterSize(pipe, 64<<10)
	return h, nil
}

func (h *helper) pid() int { return h.command.Process.Pid }

func (h *helper) send(message []byte) {
	_, _ = h.out.Write(message) // Flush returns the failure.
}

// Fire ends the helper's input and waits for it.
func (h *helper) Fire() error {
	if err := errors.Join(h.out.Flush(), h.pipe.Close(), h.command.Wait()); err != nil {
		return fmt.Errorf("the %s helper failed: %w: %s", h.command.Args[1], err, bytes.TrimSpace(h.stderr.Bytes()))
	}
	return nil
}

// RunHelper is the child's side: it reads notifications until its input ends, and then acts on them.
func RunHelper() error {
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	messages, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	mount := -1
	if len(os.Args) == 3 && os.Args[1] == jobFlush {
		mount, _ = unix.Open(os.Args[2], unix.O_RDONLY|unix.O_DIRECTORY, 0) // Without it, syncByHandle declines.
	}
	for _, message := range splitMessages(messages) {
		if mount >= 0 && syncByHandle(mount, binary.NativeEndian.Uint64(message[outHeaderSize:])) {
			continue
		}
		// The kernel may have dropped the entry or the inode by itself, or the whole connection.
		if _, err := unix.Write(helperDevice, message); err != nil && !errors.Is(err, unix.ENOENT) && !connectionEnded() {
			return fmt.Errorf("notify the kernel: %w", err)
		}
	}
	return nil
}

// splitMessages drops a last one that is cut short: the worker died while arming, so before it changed anything.
func splitMessages(input []byte) (messages [][]byte) {
	const shortest = outHeaderSize + 8 // Each starts with an inode.
	for len(input) >= shortest {
		length := int(binary.NativeEndian.Uint32(input))
		if length < shortest || length > len(input) {
			break
		}
		messages, input = append(messages, input[:length]), input[length:]
	}
	return messages
}

func connectionEnded() bool {
	device := []unix.PollFd{{Fd: helperDevice}}
	_, err := unix.Poll(device, 0)
	return err == nil && device[0].Revents&unix.POLLERR != 0
}

// syncByHandle writes a file's dirty pages and keeps them cached, which an
// invalidation would not. Opening by number needs root, but no path or permission.
func syncByHandle(mount int, ino uint64) bool {
	var handle []byte
	for _, word := range []uint32{uint32(ino >> 32), uint32(ino), 0} {
		handle = binary.NativeEndian.AppendUint32(handle, word)
	}
	fd, err := unix.OpenByHandleAt(mount, unix.NewFileHandle(fuseHandleType, handle), unix.O_RDONLY|unix.O_NONBLOCK)
	return err == nil && errors.Join(unix.Fsync(fd), unix.Close(fd)) == nil
}
