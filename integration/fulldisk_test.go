package integration

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// onSmallDisk starts a daemon whose home is on an ext4 of 128 MiB, and returns that disk's root.
func onSmallDisk(t *testing.T) (*machine, string) {
	root := smallDisk(t, "128M")
	m := newMachine(t)
	m.moveHome(root)
	m.start()
	return m, root
}

// smallDisk mounts an empty ext4. It must be made before the machine, to outlast it.
func smallDisk(t *testing.T, size string) string {
	dir, err := os.MkdirTemp("", "loam-disk-")
	check(t, err)
	root := filepath.Join(dir, "root")
	t.Cleanup(func() {
		_ = unix.Unmount(root, unix.MNT_DETACH) // It may never have been mounted.
		check(t, os.RemoveAll(dir))
	})
	shell(t, dir, `truncate --size "$1" image; mkfs.ext4 -q -b 4096 -m 0 image; mkdir root; mount -o loop image root`, size)
	return root
}

func (m *machine) moveHome(root string) {
	m.home = filepath.Join(root, "home")
	m.env = append(m.env, "LOAM_HOME="+m.home)
}

// writeUntilFull writes a file until that fails for lack of space, and returns what it wrote.
func writeUntilFull(t *testing.T, path string, step int) (content []byte) {
	t.Helper()
	file, err := os.Create(path)
	if errors.Is(err, syscall.ENOSPC) {
		return nil
	}
	check(t, err)
	defer file.Close()
	for seed := 1000; len(content) < 256<<20; seed++ {
		block := noise(seed, step)
		written, err := file.Write(block)
		if content = append(content, block[:written]...); err != nil {
			wantError(t, "a write to a full disk", err, syscall.ENOSPC)
			return content
		}
	}
	t.Fatal("the disk never filled")
	return nil
}

// exhaust takes every block of the disk, as another program might.
func exhaust(t *testing.T, root string) {
	for _, step := range []int{1 << 20, 4096} {
		writeUntilFull(t, filepath.Join(root, rand.Text()), step)
		shell(t, root, "sync --file-system .")
	}
}

func wantBytes(t *testing.T, what, got string, want []byte) {
	t.Helper()
	if got != string(want) {
		t.Fatalf("%s has %d bytes that are not the %d written", what, len(got), len(want))
	}
}

func TestFullDiskDuringAWrite(t *testing.T) {
	m, _ := onSmallDisk(t)
	work := m.workspace("demo")
	writeFile(t, work+"/kept", "kept")
	flood := writeUntilFull(t, work+"/flood", 1<<20)
	if len(flood) < 64<<20 {
		t.Fatalf("only %d bytes fitted", len(flood))
	}
	m.killWorker()
	wantBytes(t, "the file that filled the disk", m.loam("cat", "demo:/workspace/flood"), flood)
	wantFile(t, work+"/kept", "kept")

	check(t, os.Remove(work+"/flood"))
	m.loam("gc", "--grace", "0s")
	again := noise(1, 32<<20)
	writeFile(t, work+"/again", string(again))
	m.loam("snapshot", "demo", "after")
	wantBytes(t, "a file written after gc", m.loam("cat", "demo@after:/workspace/again"), again)
	m.loam("check", "--read-data")
}

func TestFullDiskDuringASnapshotOrAPromotion(t *testing.T) {
	for _, command := range [][]string{{"snapshot", "demo", "v1"}, {"promote", "demo", "/outputs/report"}} {
		t.Run(command[0], func(t *testing.T) {
			m, root := onSmallDisk(t)
			writeFile(t, m.workspace("old")+"/large", string(noise(1, 40<<20)))
			m.loam("unmount", "old")
			report := m.mount("demo") + "/outputs/report"
			// Too little for a seal in the background, and more than the reserve leaves for packs.
			content := noise(2, 1900<<10)
			writeFile(t, report, string(content))
			exhaust(t, root)

			wantMention(t, m.refuses(exitFailed, command...), "disk", "gc")
			wantError(t, "a write", os.WriteFile(report+".more", content, 0o644), syscall.ENOSPC)
			wantBytes(t, "the unsealed file", readFile(t, report), content)

			// The whole daemon starts on the full disk.
			m.crash()
			exhaust(t, root)
			m.start()
			wantBytes(t, "the recovered file", m.loam("cat", "demo:/outputs/report"), content)
			m.loam("rm", "old")
			m.loam("gc", "--grace", "0s")

			m.loam(command...)
			if command[0] == "snapshot" {
				wantBytes(t, "the snapshot", m.loam("cat", "demo@v1:/outputs/report"), content)
			} else {
				wantBytes(t, "the artifact", m.loam("artifact", "get", "demo", "report", "--version", "1"), content)
			}
			writeFile(t, m.workspace("demo")+"/more", string(content))
			m.loam("check", "--read-data")
		})
	}
}
