package integration

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

func hardLinksShareOneInode(t *testing.T, dir string) {
	first, second := dir+"/first", dir+"/sub/second"
	writeFile(t, first, "one")
	wantEqual(t, "links of an empty directory", lstat(t, dir).Nlink, 2)
	check(t, os.Mkdir(dir+"/sub", 0o755))
	wantEqual(t, "links of its parent", lstat(t, dir).Nlink, 3)
	wantError(t, "link a directory", os.Link(dir+"/sub", dir+"/alias"), unix.EPERM)

	check(t, os.Link(first, second))
	writeFile(t, second, "two")
	check(t, os.Chmod(second, 0o600))
	wantEqual(t, "attributes through both names", lstat(t, first), lstat(t, second))
	wantFile(t, first, "two")

	check(t, unix.Rename(first, second)) // of one inode, so it does nothing
	wantEqual(t, "links", lstat(t, first).Nlink, 2)
	check(t, os.Remove(first))
	wantEqual(t, "links after an unlink", lstat(t, second).Nlink, 1)
	wantStored(t, second, []byte("two"))
}

func inodeNumbersHold(t *testing.T, dir string) {
	numbers := map[uint64]bool{}
	for i := range 100 {
		path := fmt.Sprint(dir, "/", i)
		writeFile(t, path, "")
		number := lstat(t, path).Ino
		numbers[number] = true
		writeFile(t, path, string(noise(i, i*kib)))
		check(t, os.Rename(path, path+".moved"))
		wantEqual(t, "inode number", lstat(t, path+".moved").Ino, number)
	}
	wantEqual(t, "distinct numbers", len(numbers), 100)
}

func namesAreBytes(t *testing.T, dir string) {
	names := []string{
		"Readme", "README", "caf\u00e9", "cafe\u0301", "\xff\xfe", "line\nbreak", " ", "-", "...", `back\slash`,
		".go-fuse-epoll-hack", ".fuse_hidden0001", ".loam",
	}
	for _, name := range names {
		check(t, os.Symlink("to/"+name, dir+"/"+name))
	}
	wantEqual(t, "names", entryNames(t, dir), slices.Sorted(slices.Values(names)))
	for _, name := range names {
		target, err := os.Readlink(dir + "/" + name)
		check(t, err)
		wantEqual(t, "target", target, "to/"+name)
	}
}

func namesHaveLimits(t *testing.T, dir string) {
	longest := dir + "/" + strings.Repeat("n", 255)
	writeFile(t, longest, "fits")
	_, statErr := os.Stat(longest + "n")
	for call, err := range map[string]error{
		"stat":   statErr,
		"create": os.WriteFile(longest+"n", nil, 0o644),
		"mkdir":  os.Mkdir(longest+"n", 0o755),
		"link":   os.Link(longest, longest+"n"),
		"rename": unix.Rename(longest, longest+"n"),
	} {
		wantError(t, call+" with a name of 256 bytes", err, unix.ENAMETOOLONG)
	}

	target := strings.Repeat("t", 4095)
	check(t, os.Symlink(target, dir+"/link"))
	got, err := os.Readlink(dir + "/link")
	check(t, err)
	wantEqual(t, "longest target", got, target)

	// A tree may be deeper than any path can say.
	shell(t, dir, `for _ in {1..30}; do mkdir "$1"; cd "$1"; done; echo deep >file`, strings.Repeat("d", 200))
	wantEqual(t, "deep file", shell(t, dir, `find . -name file -printf '%d %s'`), "31 5")
}

func temporaryFilesStayHidden(t *testing.T, dir string) {
	file := openFile(t, dir, os.O_RDWR|unix.O_TMPFILE)
	wantEqual(t, "links", fstat(t, file).Nlink, 0)
	writeAt(t, file, 0, "draft")
	wantEqual(t, "names", entryNames(t, dir), nil)

	self := fmt.Sprint("/proc/self/fd/", file.Fd())
	check(t, unix.Linkat(unix.AT_FDCWD, self, unix.AT_FDCWD, dir+"/final", unix.AT_SYMLINK_FOLLOW))
	check(t, file.Close())
	wantEqual(t, "links once named", lstat(t, dir+"/final").Nlink, 1)
	wantStored(t, dir+"/final", []byte("draft"))
}

func listingsSurviveChange(t *testing.T, dir string) {
	var want []string
	for i := range 1500 {
		want = append(want, fmt.Sprintf("original-%04d", i))
		check(t, os.WriteFile(dir+"/"+want[i], nil, 0o644))
	}
	stream := openFile(t, dir, os.O_RDONLY)
	var seen []string
	for {
		batch, err := stream.Readdirnames(37)
		if errors.Is(err, io.EOF) {
			break
		}
		check(t, err)
		for _, name := range batch {
			// Entries added meanwhile may be listed or not.
			if strings.HasPrefix(name, "original") {
				seen = append(seen, name)
				check(t, os.Rename(dir+"/"+name, dir+"/added-"+name))
			}
		}
	}
	slices.Sort(seen)
	wantEqual(t, "names listed", seen, want)

	_, err := stream.Seek(0, io.SeekStart)
	check(t, err)
	again, err := stream.Readdirnames(0)
	check(t, err)
	wantEqual(t, "names after a rewind", slices.Sorted(slices.Values(again)), entryNames(t, dir))
}

func renameHonoursFlags(t *testing.T, dir string) {
	rename := func(from, to string, flags uint) error {
		return unix.Renameat2(unix.AT_FDCWD, dir+"/"+from, unix.AT_FDCWD, dir+"/"+to, flags)
	}
	writeFile(t, dir+"/left/thing", "file")
	writeFile(t, dir+"/right/thing/inner", "in a directory")
	wantError(t, "no replace", rename("left/thing", "right/thing/inner", unix.RENAME_NOREPLACE), unix.EEXIST)
	wantError(t, "exchange with nothing", rename("left/thing", "absent", unix.RENAME_EXCHANGE), unix.ENOENT)
	wantError(t, "over a full directory", rename("left", "right", 0), unix.ENOTEMPTY)
	wantError(t, "into itself", rename("right", "right/thing/self", 0), unix.EINVAL)

	check(t, rename("left/thing", "right/thing", unix.RENAME_EXCHANGE))
	wantFile(t, dir+"/right/thing", "file")
	wantFile(t, dir+"/left/thing/inner", "in a directory")
	wantEqual(t, "links of the new parent", lstat(t, dir+"/left").Nlink, 3)
	wantEqual(t, "links of the old parent", lstat(t, dir+"/right").Nlink, 2)
}

func renameLeavesOpenFilesAlone(t *testing.T, dir string) {
	writeFile(t, dir+"/name", "old")
	writeFile(t, dir+"/next", "new")
	old := openFile(t, dir+"/name", os.O_RDWR)
	check(t, os.Rename(dir+"/next", dir+"/name"))
	writeAt(t, old, 3, "er")
	wantEqual(t, "the old descriptor", readOpen(t, old), "older")
	wantEqual(t, "its links", fstat(t, old).Nlink, 0)
	wantStored(t, dir+"/name", []byte("new"))
}

func unlinkedFilesStayUsable(t *testing.T, dir string) {
	data := noise(7, mib)
	file := openFile(t, dir+"/name", os.O_RDWR|os.O_CREATE)
	check(t, os.Remove(file.Name()))
	wantEqual(t, "names", entryNames(t, dir), nil)
	writeFile(t, dir+"/name", "another file")

	writeAt(t, file, 0, string(data))
	check(t, file.Truncate(mib/2))
	check(t, file.Chmod(0o600))
	wantStored(t, fmt.Sprint("/proc/self/fd/", file.Fd()), data[:mib/2])
	wantStored(t, dir+"/name", []byte("another file"))
}

func socketsAndPipesCarryData(t *testing.T, dir string) {
	// A socket's path must be short.
	short := fmt.Sprint("/proc/self/fd/", openFile(t, dir, os.O_RDONLY).Fd())
	listener, err := net.Listen("unix", short+"/socket")
	check(t, err)
	defer listener.Close()
	check(t, os.Rename(dir+"/socket", dir+"/moved"))
	caller, err := net.Dial("unix", short+"/moved")
	check(t, err)
	_, err = io.WriteString(caller, "by socket")
	check(t, errors.Join(err, caller.Close()))
	callee, err := listener.Accept()
	check(t, err)
	defer callee.Close()
	message, err := io.ReadAll(callee)
	check(t, err)
	wantEqual(t, "message", string(message), "by socket")

	asOrdinaryUser(t, nil, func() { check(t, unix.Mkfifo(dir+"/pipe", 0o600)) })
	wantEqual(t, "message", shell(t, dir, `echo -n by pipe >pipe & cat pipe`), "by pipe")
}

func watchersSeeChanges(t *testing.T, dir string) {
	watcher, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	check(t, err)
	defer unix.Close(watcher)
	_, err = unix.InotifyAddWatch(watcher, dir, unix.IN_CREATE|unix.IN_MODIFY|unix.IN_MOVE|unix.IN_DELETE)
	check(t, err)
	shell(t, dir, `echo text >>a; mv a b; rm b`)

	buffer := make([]byte, 4*kib)
	size, err := unix.Read(watcher, buffer)
	check(t, err)
	var masks []uint32
	for at := 0; at < size; {
		event := (*unix.InotifyEvent)(unsafe.Pointer(&buffer[at]))
		masks = append(masks, event.Mask)
		at += unix.SizeofInotifyEvent + int(event.Len)
	}
	wantEqual(t, "events", masks, []uint32{unix.IN_CREATE, unix.IN_MODIFY, unix.IN_MOVED_FROM, unix.IN_MOVED_TO, unix.IN_DELETE})
}
