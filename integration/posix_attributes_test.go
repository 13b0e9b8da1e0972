package integration

import (
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func permissions(t *testing.T, path string) uint32 {
	t.Helper()
	return lstat(t, path).Mode &^ unix.S_IFMT
}

// git writes its objects this way.
func readOnlyFilesAreWritableByTheirCreator(t *testing.T, dir string) {
	asOrdinaryUser(t, nil, func() {
		file, err := os.OpenFile(dir+"/object", os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o444)
		check(t, err)
		defer file.Close()
		writeAt(t, file, 0, "content and more")
		check(t, file.Truncate(7))
		check(t, file.Sync())
		wantError(t, "a second open for writing", os.WriteFile(file.Name(), nil, 0), unix.EACCES)
	})
	wantStored(t, dir+"/object", []byte("content"))
}

func modesAreKeptAndEnforced(t *testing.T, dir string) {
	shell(t, dir, `umask 027; mkdir masked; echo x >masked/file; umask 777; : >closed`)
	wantEqual(t, "directory under a umask", permissions(t, dir+"/masked"), 0o750)
	wantEqual(t, "file under a umask", permissions(t, dir+"/masked/file"), 0o640)
	wantEqual(t, "mode zero", permissions(t, dir+"/closed"), 0)
	asOrdinaryUser(t, nil, func() {
		_, err := os.ReadFile(dir + "/masked/file")
		wantError(t, "read in a closed directory", err, unix.EACCES)
		wantError(t, "chmod another's file", os.Chmod(dir+"/closed", 0o777), unix.EPERM)
		writeFile(t, dir+"/script", "old\n")
		check(t, os.Chmod(dir+"/script", 0o751))
		wantError(t, "give a file away", os.Chown(dir+"/script", 0, 0), unix.EPERM)
	})
	edited := shell(t, dir, `setpriv --reuid 1000 --regid 1000 --clear-groups sed -i s/old/new/ script; stat -c '%a %u:%g' script; cat script`)
	wantEqual(t, "after sed -i", edited, "751 1000:1000\nnew\n")
}

func setgidDirectoriesPassOnTheirGroup(t *testing.T, dir string) {
	const team = 4321
	check(t, os.Chown(dir, 0, team))
	check(t, unix.Chmod(dir, 0o2770))
	asOrdinaryUser(t, nil, func() { wantError(t, "an outsider's mkdir", os.Mkdir(dir+"/sub", 0o755), unix.EACCES) })
	asOrdinaryUser(t, []int{team}, func() {
		writeFile(t, dir+"/sub/file", "")
		check(t, os.Symlink("file", dir+"/sub/link"))
	})
	for _, name := range []string{"sub", "sub/file", "sub/link"} {
		stat := lstat(t, dir+"/"+name)
		wantEqual(t, "owner of "+name, [2]uint32{stat.Uid, stat.Gid}, [2]uint32{ordinaryID, team})
		wantEqual(t, "setgid bit of "+name, stat.Mode&unix.S_ISGID != 0, name == "sub")
	}
}

func stickyDirectoriesProtectFiles(t *testing.T, dir string) {
	check(t, unix.Chmod(dir, 0o1777))
	writeFile(t, dir+"/theirs", "")
	asOrdinaryUser(t, nil, func() {
		writeFile(t, dir+"/mine", "")
		wantError(t, "unlink another's file", unix.Unlink(dir+"/theirs"), unix.EPERM)
		wantError(t, "rename over it", unix.Rename(dir+"/mine", dir+"/theirs"), unix.EPERM)
		check(t, unix.Unlink(dir+"/mine"))
	})
}

func writingClearsSetuid(t *testing.T, dir string) {
	path := dir + "/program"
	for name, change := range map[string]func(){
		"write":        func() { writeAt(t, openFile(t, path, os.O_WRONLY), 0, "x") },
		"truncate":     func() { check(t, os.Truncate(path, 1)) },
		"open O_TRUNC": func() { openFile(t, path, os.O_WRONLY|os.O_TRUNC) },
		"fallocate":    func() { check(t, unix.Fallocate(descriptor(openFile(t, path, os.O_WRONLY)), 0, 0, 100)) },
	} {
		writeFile(t, path, "code")
		check(t, unix.Chmod(path, 0o6777))
		change()
		wantEqual(t, "mode after root's "+name, permissions(t, path), 0o6777)
		asOrdinaryUser(t, nil, change)
		wantEqual(t, "mode after a user's "+name, permissions(t, path), 0o777)
	}
	check(t, unix.Chmod(path, 0o6777))
	check(t, os.Chown(path, ordinaryID, ordinaryID))
	wantEqual(t, "mode after chown", permissions(t, path), 0o777)
}

func timesKeepNanoseconds(t *testing.T, dir string) {
	path := dir + "/file"
	writeFile(t, path, "")
	for _, seconds := range []int64{-86400, 0, 1_700_000_000, 1 << 32} {
		times := []unix.Timespec{{Sec: seconds, Nsec: 1}, {Sec: seconds + 1, Nsec: 999_999_999}}
		check(t, unix.UtimesNano(path, times))
		check(t, unix.UtimesNano(path, []unix.Timespec{{Nsec: unix.UTIME_OMIT}, times[1]}))
		stat := lstat(t, path)
		wantEqual(t, "times", []unix.Timespec{stat.Atim, stat.Mtim}, times)
	}
}

func timesMoveWhenTheyShould(t *testing.T, dir string) {
	path, past := dir+"/file", time.Unix(1_000_000_000, 5)
	writeFile(t, path, "content")
	for _, step := range []struct {
		name                string
		change              func() error
		movesFile, movesDir bool
	}{
		{"read", func() error { _, err := os.ReadFile(path); return err }, false, false},
		{"chmod", func() error { return os.Chmod(path, 0o600) }, false, false},
		{"write", func() error { _, err := openFile(t, path, os.O_WRONLY).WriteString("x"); return err }, true, false},
		{"truncate", func() error { return os.Truncate(path, 1) }, true, false},
		{"link", func() error { return os.Link(path, dir+"/link") }, false, true},
		{"rename", func() error { return os.Rename(dir+"/link", dir+"/moved") }, false, true},
		{"unlink", func() error { return os.Remove(dir + "/moved") }, false, true},
	} {
		check(t, os.Chtimes(path, past, past))
		check(t, os.Chtimes(dir, past, past))
		check(t, step.change())
		wantEqual(t, step.name+" moves the file's mtime", lstat(t, path).Mtim.Sec != past.Unix(), step.movesFile)
		wantEqual(t, step.name+" moves the directory's mtime", lstat(t, dir).Mtim.Sec != past.Unix(), step.movesDir)
	}
}

func xattrsRoundTrip(t *testing.T, dir string) {
	path := dir + "/file"
	writeFile(t, path, "")
	_, err := unix.Getxattr(path, "user.key", nil)
	wantError(t, "get a missing one", err, unix.ENODATA)
	wantError(t, "replace a missing one", unix.Setxattr(path, "user.key", nil, unix.XATTR_REPLACE), unix.ENODATA)
	wantError(t, "remove a missing one", unix.Removexattr(path, "user.key"), unix.ENODATA)

	check(t, unix.Setxattr(path, "user.key", []byte("a\x00b"), unix.XATTR_CREATE))
	check(t, unix.Setxattr(path, "user.empty", nil, 0))
	wantError(t, "create it twice", unix.Setxattr(path, "user.key", nil, unix.XATTR_CREATE), unix.EEXIST)
	size, err := unix.Getxattr(path, "user.key", nil)
	check(t, err)
	wantEqual(t, "size", size, 3)
	_, err = unix.Getxattr(path, "user.key", make([]byte, 2))
	wantError(t, "get into a short buffer", err, unix.ERANGE)
	_, err = unix.Listxattr(path, make([]byte, 2))
	wantError(t, "list into a short buffer", err, unix.ERANGE)

	check(t, os.Rename(path, dir+"/moved"))
	wantEqual(t, "after a rename", xattrsOf(t, dir+"/moved"), []string{"user.empty=", "user.key=a\x00b"})
	check(t, unix.Removexattr(dir+"/moved", "user.key"))
	wantEqual(t, "after a removal", xattrsOf(t, dir+"/moved"), []string{"user.empty="})
}

func statfsIsConsistent(t *testing.T, dir string) {
	var space unix.Statfs_t
	check(t, unix.Statfs(dir, &space))
	if space.Bsize <= 0 || space.Bavail == 0 || space.Bavail > space.Bfree || space.Bfree > space.Blocks || space.Ffree > space.Files {
		t.Errorf("inconsistent figures: %+v", space)
	}
	wantEqual(t, "longest name", space.Namelen, 255)
}

func flockFollowsTheFile(t *testing.T, dir string) {
	holder := openFile(t, dir+"/lock", os.O_RDWR|os.O_CREATE)
	check(t, unix.Flock(descriptor(holder), unix.LOCK_EX))
	check(t, os.Rename(dir+"/lock", dir+"/moved"))
	waiter := descriptor(openFile(t, dir+"/moved", os.O_RDONLY))
	wantError(t, "a second lock", unix.Flock(waiter, unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)

	granted := make(chan error)
	go func() { granted <- unix.Flock(waiter, unix.LOCK_EX) }()
	check(t, holder.Close())
	check(t, <-granted)
}

func rangeLocksConflictOnOverlap(t *testing.T, dir string) {
	holder, other := openFile(t, dir+"/db", os.O_RDWR|os.O_CREATE), openFile(t, dir+"/db", os.O_RDWR)
	span := func(start int64) *unix.Flock_t { return &unix.Flock_t{Type: unix.F_WRLCK, Start: start, Len: 10} }
	// A lock of the open file contends with a lock of the process, even in one process.
	check(t, unix.FcntlFlock(holder.Fd(), unix.F_SETLK, span(0)))
	check(t, unix.FcntlFlock(other.Fd(), unix.F_OFD_SETLK, span(10)))
	wantError(t, "an overlapping lock", unix.FcntlFlock(other.Fd(), unix.F_OFD_SETLK, span(9)), unix.EAGAIN)

	found := span(5)
	check(t, unix.FcntlFlock(other.Fd(), unix.F_OFD_GETLK, found))
	wantEqual(t, "holder", int(found.Pid), os.Getpid())
	check(t, holder.Close())
	check(t, unix.FcntlFlock(other.Fd(), unix.F_OFD_SETLK, span(0)))
}
