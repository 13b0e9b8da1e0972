package integration

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// ordinaryID is the uid and gid of a user without privilege.
	ordinaryID = 1000
)

// openFile opens a file until the test ends.
func openFile(t testing.TB, path string, flags int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, flags, 0o644)
	check(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func descriptor(file *os.File) int { return int(file.Fd()) }

func writeAt(t reporter, file *os.File, offset int64, text string) {
	t.Helper()
	_, err := file.WriteAt([]byte(text), offset)
	check(t, err)
}

// readOpen reads a whole file through a descriptor, whatever its name means by now.
func readOpen(t reporter, file *os.File) string {
	t.Helper()
	content, err := io.ReadAll(io.NewSectionReader(file, 0, 1<<40))
	check(t, err)
	return string(content)
}

// mapShared maps the start of a file until the test ends.
func mapShared(t testing.TB, file *os.File, size int) []byte {
	t.Helper()
	memory, err := unix.Mmap(descriptor(file), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	check(t, err)
	t.Cleanup(func() { _ = unix.Munmap(memory) }) // the test may have done it
	return memory
}

func lstat(t reporter, path string) unix.Stat_t {
	t.Helper()
	var stat unix.Stat_t
	if err := unix.Lstat(path, &stat); err != nil {
		t.Fatalf("lstat %s: %v", path, err)
	}
	return stat
}

func fstat(t reporter, file *os.File) unix.Stat_t {
	t.Helper()
	var stat unix.Stat_t
	check(t, unix.Fstat(descriptor(file), &stat))
	return stat
}

// asOrdinaryUser runs body with the file access rights of ordinaryID and the given groups.
func asOrdinaryUser(t reporter, groups []int, body func()) {
	t.Helper()
	// These calls change one thread. If body ends the test, the thread dies with its goroutine.
	runtime.LockOSThread()
	own, err := unix.Getgroups()
	check(t, err)
	become := func(id int, groups []int) {
		check(t, unix.Setgroups(groups))
		check(t, unix.Setfsgid(id))
		check(t, unix.Setfsuid(id))
	}
	become(ordinaryID, groups)
	body()
	become(0, own)
	runtime.UnlockOSThread()
}

// xattrsOf returns a file's extended attributes as sorted name=value pairs.
func xattrsOf(t reporter, path string) []string {
	t.Helper()
	buffer := make([]byte, 8*kib)
	size, err := unix.Llistxattr(path, buffer)
	check(t, err)
	var pairs []string
	for name := range strings.SplitSeq(string(buffer[:size]), "\x00") {
		// Names outside this space depend on the host's security modules.
		if strings.HasPrefix(name, "user.") {
			size, err := unix.Lgetxattr(path, name, buffer)
			check(t, err)
			pairs = append(pairs, name+"="+string(buffer[:size]))
		}
	}
	slices.Sort(pairs)
	return pairs
}

// Whether a survey includes modification times.
const (
	withTimes    = true
	withoutTimes = false
)

// survey describes every file below root by relative path, so that two trees can be compared:
// type, mode, owner, link count, content, link target, extended attributes, and shared inodes.
func survey(t reporter, root string, times bool) map[string]string {
	t.Helper()
	files := map[string]string{}
	firstName := map[uint64]string{}
	check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		name, stat := path[len(root)+1:], lstat(t, path)
		line := fmt.Sprintf("mode %o owner %d:%d xattrs %q", stat.Mode, stat.Uid, stat.Gid, xattrsOf(t, path))
		if times {
			line += fmt.Sprintf(" mtime %d", stat.Mtim.Nano())
		}
		if stat.Mode&unix.S_IFMT != unix.S_IFDIR {
			line += fmt.Sprintf(" links %d size %d %s", stat.Nlink, stat.Size, describeContent(t, path, stat))
		}
		if first, seen := firstName[stat.Ino]; seen {
			line += " same inode as " + first
		} else {
			firstName[stat.Ino] = name
		}
		files[name] = line
		return nil
	}))
	return files
}

func describeContent(t reporter, path string, stat unix.Stat_t) string {
	t.Helper()
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		content, err := os.ReadFile(path)
		check(t, err)
		return digest(content)
	case unix.S_IFLNK:
		target, err := os.Readlink(path)
		check(t, err)
		return "-> " + target
	default:
		return fmt.Sprint("device ", stat.Rdev)
	}
}

// digest stands for bytes that are too many to print.
func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%d bytes, hash %x", len(data), sum[:8])
}

// forgetCache drops the kernel's pages of a file, so that the next read reaches the filesystem.
func forgetCache(t reporter, path string) {
	t.Helper()
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	check(t, file.Sync())
	check(t, unix.Fadvise(descriptor(file), 0, 0, unix.FADV_DONTNEED))
}

// wantStored ends the test unless both the kernel's cache and the filesystem have these bytes.
func wantStored(t reporter, path string, content []byte) {
	t.Helper()
	wantEqual(t, "cached content of "+path, digest([]byte(readFile(t, path))), digest(content))
	forgetCache(t, path)
	wantEqual(t, "stored content of "+path, digest([]byte(readFile(t, path))), digest(content))
}

// plantEveryFileType fills dir with one of everything that a tree can hold.
func plantEveryFileType(t testing.TB, dir string) {
	t.Helper()
	writeFile(t, dir+"/large", string(noise(1, 3*mib+17)))
	shell(t, dir, `
		mkdir -p empty deep/er/still
		: >nothing
		echo small >deep/er/still/small
		echo linked >first && ln first deep/second
		ln -s deep/er relative && ln -s /etc/hostname absolute && ln -s nowhere dangling
		mkfifo fifo && mknod null c 1 3 && mknod loop b 7 200
		echo tail | dd of=sparse bs=1M seek=5 status=none
		echo odd >$'caf\xe9 \n name'
		echo owned >owned && chown 1234:5678 owned && chmod 6750 owned
		mkdir -m 1777 sticky && mkdir -m 2775 shared
		mkdir locked && echo inside >locked/file && chmod 555 locked
		touch -h -d '2001-02-03 04:05:06.123456789' nothing dangling`)
	check(t, unix.Mknod(dir+"/socket", unix.S_IFSOCK|0o755, 0))
	check(t, unix.Setxattr(dir+"/first", "user.origin", []byte("test"), 0))
	check(t, unix.Setxattr(dir+"/empty", "user.binary", []byte{0, 255}, 0))
}
