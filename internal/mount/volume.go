package mount

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	devicePath = "/dev/fuse"
	subtype    = "loam"
	fsType     = "fuse." + subtype
	fusermount = "fusermount3"

	readAheadKiB = 4096
)

// VolumeOptions are the choices that hold for every bind of a volume.
type VolumeOptions struct {
	ReadOnly bool
	Setuid   bool // honour set-user-ID programs, as a container's root must; only for root
}

// Available says why volumes cannot be mounted here, if they cannot.
func Available() error {
	device, err := openDevice()
	if err != nil {
		return err
	}
	_ = device.Close()
	if _, err := exec.LookPath(fusermount); err != nil && !privileged() {
		return errors.New("mounting without root needs fusermount3; install the fuse3 package")
	}
	return nil
}

func openDevice() (*os.File, error) {
	// Not os.Open, which would add the device to the runtime's poller.
	fd, err := unix.Open(devicePath, unix.O_RDWR|unix.O_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.EACCES):
		return nil, errors.New("this user may not open /dev/fuse; run `sudo chmod 666 /dev/fuse`, or run as root")
	case err != nil:
		return nil, fmt.Errorf("cannot open /dev/fuse: %w; run `modprobe fuse`, or give this container --device /dev/fuse", err)
	}
	return os.NewFile(uintptr(fd), devicePath), nil
}

// MountVolume mounts a new FUSE connection at VolumeDir(id) and returns its
// device. Whatever touches the mount waits until the device is served.
func (t *Table) MountVolume(id string, options VolumeOptions) (*os.File, error) {
	if err := Available(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(t.volumes(), 0o700); err != nil {
		return nil, err
	}
	dir := t.VolumeDir(id)
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	device, err := mountConnection(dir, options)
	if err != nil {
		_ = unix.Rmdir(dir) // or Sweep does
	}
	return device, err
}

func mountConnection(dir string, options VolumeOptions) (*os.File, error) {
	if privileged() {
		return mountDirectly(dir, options)
	}
	return mountThroughFusermount(dir, options)
}

func mountDirectly(dir string, options VolumeOptions) (*os.File, error) {
	device, err := openDevice()
	if err != nil {
		return nil, err
	}
	flags := uintptr(unix.MS_NOATIME | unix.MS_NODEV)
	if !options.Setuid {
		flags |= unix.MS_NOSUID
	}
	if options.ReadOnly {
		flags |= unix.MS_RDONLY
	}
	data := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=%d,default_permissions,allow_other", device.Fd(), unix.S_IFDIR, os.Getegid())
	if err := unix.Mount(subtype, dir, fsType, flags, data); err != nil {
		_ = device.Close()
		return nil, fmt.Errorf("cannot mount a volume: %w; root needs CAP_SYS_ADMIN for that", err)
	}
	return device, nil
}

// mountThroughFusermount has the set-user-ID helper mount, and send the device back.
func mountThroughFusermount(dir string, options VolumeOptions) (*os.File, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), fusermount)
	defer theirs.Close()

	list := "fsname=" + subtype + ",subtype=" + subtype + ",default_permissions,noatime"
	if options.ReadOnly {
		list += ",ro"
	}
	cmd := exec.Command(fusermount, "-o", list, "--", dir)
	cmd.Env = append(os.Environ(), "_FUSE_COMMFD=3")
	cmd.ExtraFiles = []*os.File{theirs}
	if err := runFusermount(cmd); err != nil {
		return nil, err
	}
	fd, err := receiveDescriptor(pair[0])
	if err != nil {
		return nil, fmt.Errorf("receiving the device from %s: %w", fusermount, err)
	}
	return os.NewFile(uintptr(fd), devicePath), nil
}

func runFusermount(cmd *exec.Cmd) error {
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s failed with %w: %q; check that it is set-user-ID root, or run as root", fusermount, err, bytes.TrimSpace(output))
	}
	return nil
}

func receiveDescriptor(socket int) (int, error) {
	control := make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := unix.Recvmsg(socket, make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC|unix.MSG_DONTWAIT)
	if err != nil {
		return -1, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:length])
	if err != nil || len(messages) != 1 {
		return -1, unix.EBADMSG
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil || len(fds) != 1 {
		return -1, unix.EBADMSG
	}
	return fds[0], nil
}

// raiseReadAhead is an optimisation, so it passes over a read-only /sys. The
// stat waits for the reply to INIT, which would otherwise lower the value again.
func raiseReadAhead(dir string) {
	var stat unix.Stat_t
	if !privileged() || unix.Stat(dir, &stat) != nil {
		return
	}
	setting := fmt.Sprintf("/sys/class/bdi/%d:%d/read_ahead_kb", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	_ = os.WriteFile(setting, []byte(strconv.Itoa(readAheadKiB)), 0)
}

// isOurs tells Loam's mounts from others by their line in the mount table.
func isOurs(filesystem, source string) bool {
	return filesystem == fsType || strings.HasPrefix(source, tagPrefix)
}
