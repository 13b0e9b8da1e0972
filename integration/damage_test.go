package integration

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/loamfs/loam/client"
)

// flipByte changes one byte of a file in place. A second call puts it back.
func flipByte(t *testing.T, path string, at int64) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	check(t, err)
	one := make([]byte, 1)
	_, readErr := file.ReadAt(one, at)
	_, err = file.WriteAt([]byte{^one[0]}, at)
	check(t, errors.Join(readErr, err, file.Close()))
}

// findsDamage runs a check that must exit 6 and name a file, and returns what is affected as "ref part path".
func (m *machine) findsDamage(file string, flags ...string) (affected []string) {
	m.t.Helper()
	result := m.try(append([]string{"--json", "check"}, flags...)...)
	if result.code != exitDamaged {
		m.t.Fatalf("check: %v", result)
	}
	wantMention(m.t, result.stdout, file)
	for _, each := range decode[client.Checked](m.t, result.stdout).Affected {
		if len(each.Paths) == 0 {
			each.Paths = []string{each.Artifact}
		}
		for _, path := range each.Paths {
			affected = append(affected, each.Ref+" "+each.Part+" "+path)
		}
	}
	return affected
}

func (m *machine) wantAffected(affected []string, wanted ...string) {
	m.t.Helper()
	for _, want := range wanted {
		if !slices.Contains(affected, want) {
			m.t.Errorf("%q is missing from %q", want, affected)
		}
	}
}

func TestDamageInAPack(t *testing.T) {
	m := startMachine(t)
	m.saveNoise("other", 2, 1000, "--user", "bob")
	m.saveNoise("demo", 1, megabyte)
	m.loam("promote", "demo", "/workspace/data/noise")
	m.stop()
	pack := m.homeFiles("packs/*")[0]
	flipByte(t, pack, megabyte/2)
	m.start()

	workspace := m.workspace("demo")
	_, err := os.ReadFile(workspace + "/data/noise")
	wantError(t, "reading the damaged file", err, syscall.EIO)
	wantEqual(t, "exit code of cat", m.try("cat", "demo@v1:/workspace/data/noise").code, exitDamaged)
	m.wantNoise("other", 2, 1000)
	m.loam("check")
	affected := m.findsDamage(pack, "--read-data")
	m.wantAffected(affected, "demo files /workspace/data/noise", "demo@v1 files /workspace/data/noise", "demo artifact noise")
	wantEqual(t, "the other sandbox is named", slices.ContainsFunc(affected, func(line string) bool { return line[0] == 'o' }), false)
	wantMention(t, m.try("check", "--read-data").stdout, pack, "demo@v1", "/workspace/data/noise", "artifact noise version 1")
	m.findsDamage(pack, "--repair")

	writeFile(t, workspace+"/again", string(noise(1, megabyte)))
	m.loam("snapshot", "demo")
	m.loam("gc")
	m.loam("check", "--read-data")
	m.wantNoise("demo@v1", 1, megabyte)
}

// Every part of a pack is hit: its header, and the id, length and payload of nodes and chunks.
func TestDamageAnywhereInAPackGivesNoWrongBytes(t *testing.T) {
	const size = 2000
	m := startMachine(t)
	m.saveNoise("demo", 1, size)
	m.loam("gc")
	pack := m.homeFiles("packs/*")[0]
	length, found := lengthOf(t, pack), 0
	for at := int64(3); at < length; at += scaled[int64](97, 7) {
		flipByte(t, pack, at)
		checked, err := m.api().Check(m.ctx, client.CheckRequest{ReadData: true})
		check(t, err)
		found += min(len(checked.Problems), 1)
		result := m.try("cat", "demo@v1:/workspace/data/noise")
		if result.stdout != string(noise(1, size)) && (result.code != exitDamaged || len(checked.Affected) == 0) {
			t.Fatalf("byte %d: %v, and check says %+v", at, result, checked)
		}
		flipByte(t, pack, at)
	}
	if found < size/97 {
		t.Fatalf("check noticed only %d flips", found)
	}
}

func TestDamageInATreeNamesItsFilesAndStopsCollection(t *testing.T) {
	m := startMachine(t)
	shell(t, m.workspace("demo"), `mkdir many; cd many; for i in $(seq 2000); do echo $i > $i; done`)
	m.loam("unmount", "demo")
	m.stop()
	pack := m.homeFiles("packs/*")[0]
	flipByte(t, pack, lengthOf(t, pack)*3/4)
	m.start()
	affected := m.findsDamage(pack)
	if len(affected) == 0 || len(affected) > 200 || !slices.ContainsFunc(affected, func(line string) bool { return filepath.Dir(line) == "demo files /workspace/many" }) {
		t.Fatalf("check names %q", affected)
	}
	wantMention(t, m.refuses(exitDamaged, "gc"), "nothing was freed", pack)
	m.loam("rm", "demo")
	m.loam("gc")
	m.loam("check", "--read-data")
}

func TestDamageInAJournal(t *testing.T) {
	m := startMachine(t)
	m.saveNoise("other", 2, 1000)
	write := func(sandbox string) (journal string) {
		shell(t, m.workspace(sandbox), `echo early > early; head -c 100000 /dev/urandom > late; sync late`)
		journal = m.homeFiles("journal/*")[0]
		flipByte(t, journal, 50_000)
		return journal
	}

	// While it is mounted, memory still has everything.
	m.wantAffected(m.findsDamage(write("mounted")), "mounted unsealed /workspace")
	wantMention(t, m.loam("check", "--repair"), "nothing lost")
	m.loam("unmount", "mounted")
	wantEqual(t, "length of the file", len(m.loam("cat", "mounted:/workspace/late")), 100_000)

	journal := write("demo")
	m.crash()
	m.start()
	wantMention(t, m.refuses(exitDamaged, "mount", "demo", m.path("mnt", "demo")), journal, "/workspace")
	m.wantAffected(m.findsDamage(journal), "demo unsealed /workspace")
	m.refuses(exitDamaged, "gc")
	m.wantNoise("other", 2, 1000)
	content := readFile(t, journal)
	wantMention(t, m.loam("check", "--repair"), "LOST", `"demo"`, filepath.Join(m.home, "damaged"))
	wantFile(t, filepath.Join(m.home, "damaged", filepath.Base(journal)), content)
	wantFile(t, m.workspace("demo")+"/early", "early\n")
}

func TestDamageInARecord(t *testing.T) {
	m := startMachine(t)
	m.saveNoise("other", 2, 1000)
	older := m.homeFiles("streams/*")
	m.saveNoise("demo", 1, 1000)
	stream := slices.DeleteFunc(m.homeFiles("streams/*"), func(path string) bool { return slices.Contains(older, path) })[0]

	// The index has a copy of every fact, so a repair loses nothing.
	streams := m.homeFiles("streams/*")
	for _, each := range streams {
		flipByte(t, each, 50)
		m.findsDamage(each)
		wantMention(t, m.refuses(exitDamaged, "gc"), each)
		m.wantNoise("demo@v1", 1, 1000)
		wantMention(t, m.loam("check", "--repair"), each, "nothing lost")
	}
	m.wantNoise("demo@v1", 1, 1000)

	m.stop()
	flipByte(t, stream, 50)
	check(t, os.RemoveAll(filepath.Join(m.home, "index")))
	m.start()
	wantMention(t, m.refuses(exitDamaged, "log", "demo"), stream)
	content := readFile(t, stream)
	m.wantAffected(m.findsDamage(stream, "--repair"), "demo records ")
	wantFile(t, stream, content)
	m.wantNoise("other", 2, 1000)
	m.loam("rm", "demo")
	m.loam("gc")
	m.loam("check", "--read-data")
}

func TestDamageInOneTenantsRecordsSparesTheOthers(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "theirs", "--tenant", "acme")
	stream := m.homeFiles("streams/*0000000000000000")[0]
	m.saveNoise("demo", 1, 1000)
	m.stop()
	flipByte(t, stream, 50)
	check(t, os.RemoveAll(filepath.Join(m.home, "index")))
	m.start()
	wantMention(t, m.refuses(exitDamaged, "list", "--tenant", "acme"), stream)
	m.findsDamage(stream)
	workspace := m.workspace("demo")
	m.killWorker()
	wantStored(t, workspace+"/data/noise", noise(1, 1000))
}

func TestDamageInTheKeys(t *testing.T) {
	m := startMachine(t)
	m.saveNoise("demo", 1, 1000)
	for _, key := range m.homeFiles("keys/*") {
		flipByte(t, key, 20)
		m.findsDamage(key)
		m.stop()
		wantMention(t, m.refuses(exitDamaged, "daemon", "--detach"), key)
		flipByte(t, key, 20)
		m.start()
	}
	m.wantNoise("demo", 1, 1000)
}

func TestDamageInTheIndexIsRepairedUnaided(t *testing.T) {
	m := startMachine(t)
	index := filepath.Join(m.home, "index")
	m.saveNoise("dead", 2, megabyte)
	m.stop()
	check(t, os.CopyFS(m.path("stale"), os.DirFS(index)))
	m.start()
	m.saveNoise("demo", 1, megabyte)
	m.loam("rm", "dead")
	m.loam("gc") // From here on, only the index knows where the file is.
	flipAll := func(pattern string) {
		for _, file := range m.homeFiles(pattern) {
			for at := lengthOf(t, file) / 5; at > 0 && at < min(lengthOf(t, file), 64<<10); at += 1500 {
				flipByte(t, file, at)
			}
		}
	}
	for _, spoil := range []struct {
		name           string
		stopped, later func()
	}{
		{name: "missing", stopped: func() { check(t, os.RemoveAll(index)) }},
		{name: "stale", stopped: func() { check(t, errors.Join(os.RemoveAll(index), os.Rename(m.path("stale"), index))) }},
		{name: "damaged", stopped: func() { flipAll("index/*") }},
		{name: "damaged in its tables", stopped: func() { flipAll("index/*.sst") }},
		{name: "damaged while open", later: func() { flipAll("index/*.sst") }},
		{name: "deleted while open", later: func() { check(t, os.RemoveAll(index)) }},
	} {
		t.Log("the index is", spoil.name)
		if m.stop(); spoil.stopped != nil {
			spoil.stopped()
		}
		if m.start(); spoil.later != nil {
			spoil.later()
		}
		m.wantNoise("demo@v1", 1, megabyte)
		m.refuses(exitNotFound, "log", "dead")
		m.refuses(exitConflict, "create", "demo")
		m.loam("gc")
		m.loam("check", "--read-data")
	}
	m.stop()
	m.start()
	m.wantNoise("demo@v1", 1, megabyte)
}
