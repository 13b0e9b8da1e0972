package integration

import (
	"bytes"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

func appendersNeverOverlap(t *testing.T, dir string) {
	const writers, records = 4, 300
	log := dir + "/log"
	var group errgroup.Group
	for writer := range writers {
		file := openFile(t, log, os.O_WRONLY|os.O_CREATE|os.O_APPEND)
		group.Go(func() error {
			for record := range records {
				if _, err := fmt.Fprintf(file, "%d %d %s\n", writer, record, strings.Repeat("x", record)); err != nil {
					return err
				}
			}
			return nil
		})
	}
	check(t, group.Wait())

	forgetCache(t, log)
	var next [writers]int
	for line := range strings.Lines(readFile(t, log)) {
		writer, err := strconv.Atoi(line[:1])
		check(t, err)
		wantEqual(t, "record", line, fmt.Sprintf("%d %d %s\n", writer, next[writer], strings.Repeat("x", next[writer])))
		next[writer]++
	}
	wantEqual(t, "records of each writer", next, [writers]int{records, records, records, records})

	appender := openFile(t, log, os.O_WRONLY|os.O_APPEND)
	check(t, os.Truncate(log, 0))
	_, err := appender.WriteString("rotated")
	check(t, err)
	wantStored(t, log, []byte("rotated"))
}

func truncationZeroesWhatItCuts(t *testing.T, dir string) {
	for _, size := range []int{100, 5000, 2 * mib} {
		path, data := fmt.Sprint(dir, "/", size), noise(size, size)
		writeFile(t, path, string(data))
		check(t, os.Truncate(path, int64(size/3)))
		check(t, os.Truncate(path, int64(size)))
		clear(data[size/3:])
		wantStored(t, path, data)

		writeAt(t, openFile(t, path, os.O_WRONLY|os.O_TRUNC), 2, "new")
		wantStored(t, path, []byte("\x00\x00new"))
	}
}

func fallocateGrowsAndKeepsData(t *testing.T, dir string) {
	file := openFile(t, dir+"/file", os.O_RDWR|os.O_CREATE)
	writeAt(t, file, 0, "kept")
	check(t, unix.Fallocate(descriptor(file), 0, 0, mib))
	check(t, unix.Fallocate(descriptor(file), 0, 0, 2))
	check(t, unix.Fallocate(descriptor(file), unix.FALLOC_FL_KEEP_SIZE, mib, mib))
	wantStored(t, file.Name(), append([]byte("kept"), make([]byte, mib-4)...))
}

func holesArePunchedExactly(t *testing.T, dir string) {
	data := noise(2, mib)
	file := openFile(t, dir+"/file", os.O_RDWR|os.O_CREATE)
	writeAt(t, file, 0, string(data))
	const punch = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	for _, hole := range [][2]int{{1, 1}, {4000, 200}, {100_001, 300_000}, {mib - 10, 5000}} {
		check(t, unix.Fallocate(descriptor(file), punch, int64(hole[0]), int64(hole[1])))
		clear(data[hole[0]:min(hole[0]+hole[1], mib)])
	}
	wantStored(t, file.Name(), data)

	check(t, unix.Fallocate(descriptor(file), unix.FALLOC_FL_ZERO_RANGE, 700_001, mib))
	wantStored(t, file.Name(), append(data[:700_001], make([]byte, mib)...))
}

func seekFindsDataAndHoles(t *testing.T, dir string) {
	const far = 64 * mib
	file := openFile(t, dir+"/file", os.O_RDWR|os.O_CREATE)
	writeAt(t, file, 0, "head")
	writeAt(t, file, far, "tail")
	seek := func(offset int64, whence int) int64 {
		found, err := unix.Seek(descriptor(file), offset, whence)
		check(t, err)
		return found
	}
	wantEqual(t, "first data", seek(0, unix.SEEK_DATA), 0)
	hole := seek(0, unix.SEEK_HOLE)
	if data := seek(hole, unix.SEEK_DATA); hole < 4 || data <= hole || data > far {
		t.Errorf("found a hole from %d to %d, want one between 4 and %d", hole, data, far)
	}
	wantEqual(t, "hole at the end", seek(far, unix.SEEK_HOLE), far+4)
	for _, whence := range []int{unix.SEEK_DATA, unix.SEEK_HOLE} {
		_, err := unix.Seek(descriptor(file), far+4, whence)
		wantError(t, "seek from the end", err, unix.ENXIO)
	}
	if used := fstat(t, file).Blocks * 512; used > far/2 {
		t.Errorf("eight bytes of data occupy %d bytes", used)
	}
}

func directAndBufferedAgree(t *testing.T, dir string) {
	aligned, err := unix.Mmap(-1, 0, 64*kib, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	check(t, err)
	defer func() { check(t, unix.Munmap(aligned)) }()
	path := dir + "/file"
	writeFile(t, path, string(noise(3, len(aligned))))
	readFile(t, path) // fills the cache that a direct write must not leave stale

	direct := openFile(t, path, os.O_RDWR|unix.O_DIRECT)
	data := noise(4, len(aligned))
	copy(aligned, data)
	_, err = direct.WriteAt(aligned, 0)
	check(t, err)
	wantStored(t, path, data)

	writeAt(t, openFile(t, path, os.O_WRONLY), 5000, "buffered")
	copy(data[5000:], "buffered")
	_, err = direct.ReadAt(aligned, 0)
	check(t, err)
	wantEqual(t, "direct read", digest(aligned), digest(data))
}

// Linkers close the descriptor first and never call msync.
func mappedStoresReachTheFile(t *testing.T, dir string) {
	data := noise(5, 300*kib+1)
	file := openFile(t, dir+"/file", os.O_RDWR|os.O_CREATE)
	check(t, file.Truncate(int64(len(data))))
	memory := mapShared(t, file, len(data))
	writeAt(t, file, 10, "written")
	wantEqual(t, "a write seen through the mapping", string(memory[10:17]), "written")
	check(t, file.Close())
	copy(memory, data)
	check(t, unix.Munmap(memory))
	wantStored(t, file.Name(), data)
}

func copiedRangesAreIndependent(t *testing.T, dir string) {
	data := noise(6, 2*mib)
	source, target := openFile(t, dir+"/source", os.O_RDWR|os.O_CREATE), openFile(t, dir+"/target", os.O_RDWR|os.O_CREATE)
	writeAt(t, source, 0, string(data))
	from, to := int64(1001), int64(7)
	for from < int64(len(data)) {
		copied, err := unix.CopyFileRange(descriptor(source), &from, descriptor(target), &to, 4*mib, 0)
		check(t, err)
		if copied == 0 {
			t.Fatalf("the copy stopped at %d", from)
		}
	}
	want := slices.Concat(make([]byte, 7), data[1001:])
	writeAt(t, source, mib, "source only")
	writeAt(t, target, 100, "target only")
	copy(data[mib:], "source only")
	copy(want[100:], "target only")
	wantStored(t, source.Name(), data)
	wantStored(t, target.Name(), want)
}

func durableSaveSucceeds(t *testing.T, dir string) {
	writeFile(t, dir+"/settings", "old")
	file := openFile(t, dir+"/settings.new", os.O_WRONLY|os.O_CREATE|os.O_SYNC)
	writeAt(t, file, 0, "new")
	check(t, unix.Fdatasync(descriptor(file)))
	check(t, file.Sync())
	check(t, os.Rename(file.Name(), dir+"/settings"))
	check(t, openFile(t, dir, os.O_RDONLY).Sync())
	wantStored(t, dir+"/settings", []byte("new"))
}

func syncSurvivesUnlinkedData(t *testing.T, dir string) {
	for _, name := range []string{"a", "b", "c"} {
		writeAt(t, openFile(t, dir+"/"+name, os.O_WRONLY|os.O_CREATE), 0, strings.Repeat(name, 100*kib))
	}
	check(t, os.Link(dir+"/a", dir+"/kept"))
	check(t, os.Rename(dir+"/b", dir+"/a"))
	check(t, os.Remove(dir+"/c"))
	check(t, unix.Syncfs(descriptor(openFile(t, dir, os.O_RDONLY))))
	wantStored(t, dir+"/kept", bytes.Repeat([]byte("a"), 100*kib))
	wantStored(t, dir+"/a", bytes.Repeat([]byte("b"), 100*kib))
}

// The Go runtime sends SIGURG all the time. Package unix, unlike os, does not hide EINTR.
func signalsNeverInterrupt(t *testing.T, dir string) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := unix.Gettid()
	defer keepDoing(t, func(int) error {
		time.Sleep(50 * time.Microsecond)
		return unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
	})()

	const rounds = 300
	for range rounds {
		check(t, unix.Mkdir(dir+"/sub", 0o755))
		check(t, unix.Rename(dir+"/sub", dir+"/moved"))
		check(t, unix.Rmdir(dir+"/moved"))
		log, err := unix.Open(dir+"/log", unix.O_WRONLY|unix.O_CREAT|unix.O_APPEND|unix.O_CLOEXEC, 0o644)
		check(t, err)
		_, err = unix.Write(log, []byte("x"))
		check(t, err)
		check(t, unix.Close(log))
	}
	wantStored(t, dir+"/log", bytes.Repeat([]byte("x"), rounds))
}
