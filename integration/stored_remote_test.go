package integration

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/s3test"
)

var newStoredHost = flag.String("store-host", "", "write a host with unsent work, its bucket and its key file to this new `directory`")

const storedRemote = "s3://" + s3test.Bucket + "/stored"

// TestStoredHostsSendWhatTheyHadNot starts each host in testdata/hosts, which crashed in an outage.
func TestStoredHostsSendWhatTheyHadNot(t *testing.T) {
	if *newStoredHost != "" {
		storeHost(t, *newStoredHost)
	}
	for _, name := range entryNames(t, "testdata/hosts") {
		t.Run(name, func(t *testing.T) { openStoredHost(t, filepath.Join("testdata/hosts", name)) })
	}
}

func openStoredHost(t *testing.T, dir string) {
	f := newFleet(t)
	f.url = storedRemote
	check(t, os.WriteFile(f.keyFile, []byte(readFile(t, dir+"/key")), 0o600))
	copyObjects(t, directoryStore(t, dir+"/bucket"), f.bucket())
	m, _ := f.newHost()
	check(t, os.CopyFS(m.home, os.DirFS(dir+"/home")))
	m.start(f.flags()...)
	m.loam("sync")
	m.loam("check", "--read-data")
	m.stop()

	other, _ := f.startHost()
	wantEqual(t, "the unsent snapshot", other.loam("cat", "demo@offline:/workspace/sealed"), string(noise(2, 8*kib)))
	wantEqual(t, "what another host finds", other.inside("demo", `cat sent journalled /memories/notes.md`), string(noise(1, 8*kib))+"journalled\nlearnt\n")
}

func storeHost(t *testing.T, dir string) {
	f := newFleet(t)
	f.url = storedRemote
	m, proxy := f.startHost()
	writeFile(t, m.workspace("demo")+"/sent", string(noise(1, 8*kib)))
	m.loam("unmount", "demo")
	root := m.mount("demo")
	m.loam("sync")
	proxy.Inject(s3test.Always(s3test.Drop))
	writeFile(t, root+"/workspace/sealed", string(noise(2, 8*kib)))
	m.loam("snapshot", "demo", "offline")
	writeFile(t, root+"/workspace/journalled", "journalled\n")
	writeFile(t, root+"/memories/notes.md", "learnt\n")
	m.crash()

	for _, part := range []string{"keys", "packs", "streams", "journal", "audit", "cache"} {
		check(t, os.CopyFS(filepath.Join(dir, "home", part), os.DirFS(filepath.Join(m.home, part))))
	}
	membership := decode[map[string]any](t, readFile(t, m.home+"/remote.json"))
	membership["key_file"] = "/etc/loam/key" // The flag will say where it is now.
	encoded, err := json.Marshal(membership)
	check(t, err)
	writeFile(t, dir+"/home/remote.json", string(encoded)+"\n")
	writeFile(t, dir+"/key", readFile(t, f.keyFile))
	check(t, os.Mkdir(dir+"/bucket", 0o755))
	copyObjects(t, f.bucket(), directoryStore(t, dir+"/bucket"))
	proxy.Inject(nil)
	m.start() // Clears the dead mounts.
	m.stop()
}

func directoryStore(t *testing.T, dir string) objects.Store {
	store, err := objects.OpenDirectory(dir)
	check(t, err)
	return store
}

func copyObjects(t *testing.T, from, to objects.Store) {
	check(t, objects.Walk(t.Context(), from, "", "", func(object objects.Object) error {
		content, err := from.Get(t.Context(), object.Name)
		if err != nil {
			return err
		}
		return to.Create(t.Context(), object.Name, content)
	}))
}
