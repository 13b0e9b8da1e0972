package integration

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/loamfs/loam/client"
)

// fileAPI is the file API of one sandbox.
type fileAPI struct {
	*machine
	ref string
}

func (f fileAPI) tryWrite(path, content string) (client.FileChange, error) {
	return f.api().WriteFile(f.ctx, client.WriteFileRequest{Ref: f.ref, Path: path, Content: strings.NewReader(content)})
}

func (f fileAPI) write(path, content string) client.FileChange {
	f.t.Helper()
	change, err := f.tryWrite(path, content)
	check(f.t, err)
	return change
}

func (f fileAPI) edit(path, old, with string) error {
	_, err := f.api().EditFile(f.ctx, client.EditFileRequest{Ref: f.ref, Path: path, Old: old, New: with})
	return err
}

func (f fileAPI) delete(path string) error {
	_, err := f.api().DeleteFile(f.ctx, client.DeleteFileRequest{Ref: f.ref, Path: path, Recursive: true})
	return err
}

func (f fileAPI) read(path string) string {
	f.t.Helper()
	content, err := f.api().ReadFile(f.ctx, f.ref, path)
	check(f.t, err)
	defer content.Close()
	text, err := io.ReadAll(content)
	check(f.t, err)
	return string(text)
}

func TestTheFileAPIAndAMountSeeEachOtherAtOnce(t *testing.T) {
	m := startMachine(t)
	work, files := m.workspace("demo", "--owner", "1000:1000"), fileAPI{m, "demo"}

	// Each look leaves the kernel with something cached that the next change outdates.
	wantAbsent(t, work+"/dir")
	wantEqual(t, "the listing", entryNames(t, work), nil)
	files.write("dir/file", "first")
	wantEqual(t, "the listing", entryNames(t, work), []string{"dir"})
	wantFile(t, work+"/dir/file", "first")
	wantEqual(t, "the owner", lstat(t, work+"/dir/file").Uid, ordinaryID)
	files.write("dir/file", "again")
	wantFile(t, work+"/dir/file", "again")

	shell(t, work, `echo old >script; chown 12:34 script; chmod 750 script; ln script twin`)
	held := openFile(t, work+"/script", os.O_RDONLY)
	wantEqual(t, "what the API reads", files.read("script"), "old\n")
	wantEqual(t, "what is still open", files.write("script", "new text").StillOpen, []string{"/workspace/script", "/workspace/twin"})
	check(t, files.edit("twin", "new", "newer"))
	wantEqual(t, "what a reader keeps", readOpen(t, held), "old\n")
	wantEqual(t, "the file", shell(t, work, `stat -c '%a %u:%g %h' script; cat script twin`), "750 12:34 2\nnewer textnewer text")

	copy(mapShared(t, openFile(t, work+"/dir/file", os.O_RDWR), 5), "store")
	wantEqual(t, "a store through a mapping", files.read("dir/file"), "store")
	wantError(t, "an edit under a writer", files.edit("dir/file", "store", "lost"), client.Conflict)
	wantFile(t, work+"/dir/file", "store")

	check(t, files.delete("dir"))
	wantAbsent(t, work+"/dir")
	wantEqual(t, "snapshots", ask[[]client.Snapshot](m, "log", "demo"), nil)
	m.crash()
	m.start()
	wantEqual(t, "the file after a crash", files.read("script"), "newer text")
}

func TestAnEditLosesNoConcurrentWrite(t *testing.T) {
	m := startMachine(t)
	log, files := m.workspace("demo")+"/log", fileAPI{m, "demo"}
	files.write("log", "a0.\nb0.\n")
	edits := scaled(20, 500)
	var editors, appenders errgroup.Group
	for _, name := range []string{"a", "b"} {
		editors.Go(func() (err error) {
			for i := 0; i < edits && err == nil; i++ {
				err = files.edit("log", fmt.Sprint(name, i, "."), fmt.Sprint(name, i+1, "."))
			}
			return err
		})
	}
	edited := m.path("edited")
	counts := make([]string, 2)
	for i := range counts {
		appenders.Go(func() error {
			result := capture(shellCommand(m.ctx, "/", `for ((n = 0; ; n++)); do [ ! -e "$2" ] || break; echo line >>"$1"; done; echo $n`, log, edited))
			if counts[i] = strings.TrimSpace(result.stdout); result.code != 0 {
				return fmt.Errorf("an appender failed: %v", result)
			}
			return nil
		})
	}
	failure := editors.Wait()
	writeFile(t, edited, "")
	check(t, appenders.Wait())
	check(t, failure)
	appended := decode[int](t, counts[0]) + decode[int](t, counts[1])
	want := fmt.Sprintf("a%d.\nb%d.\n", edits, edits) + strings.Repeat("line\n", appended)
	wantStored(t, log, []byte(want))
}

func TestTheFileAPIKeepsToEachRoutesRules(t *testing.T) {
	m := startWithPolicy(t, `
[[route]]
path = "/workspace"
backend = "volume"
exclude = [".env"]

[[route]]
path = "/memories"
backend = "volume"
scope = "user"
quota = "1MiB"
exclude = ["*.pem"]
`)
	m.loam("drive", "create", "data")
	m.loam("create", "idle", "--drive", "data:/data")
	m.loam("create", "reader", "--memories", "ro", "--drive", "data:/data:ro")
	idle, reader := fileAPI{m, "idle"}, fileAPI{m, "reader"}
	idle.write("/memories/key.pem", "secret")
	idle.write("/data/table", "rows")
	wantEqual(t, "what memories leave out", ask[client.Taken](m, "snapshot", "memories/default").Excluded, []string{"/key.pem"})

	dir, demo := m.mount("demo", "--drive", "data:/data"), fileAPI{m, "demo"}
	wantFile(t, dir+"/data/table", "rows")
	wantAbsent(t, dir+"/memories/note")
	idle.write("/memories/note", "learned")
	wantFile(t, dir+"/memories/note", "learned")
	for what, err := range map[string]error{
		"past a shared quota":        errorOf(idle.tryWrite("/memories/large", string(noise(1, mib)))),
		"to another writer's drive":  errorOf(idle.tryWrite("/data/table", "")),
		"to memories held read-only": errorOf(reader.tryWrite("/memories/note", "")),
		"to a drive held read-only":  reader.delete("/data/table"),
	} {
		wantError(t, "a write "+what, err, client.Refused, client.Conflict)
	}
	demo.write("/data/table", "more rows")
	wantFile(t, dir+"/data/table", "more rows")

	demo.write(".env", "KEY=1")
	check(t, demo.edit(".env", "1", "2"))
	wantFile(t, dir+"/workspace/.env", "KEY=2")
	wantMention(t, fmt.Sprint(ask[client.Taken](m, "snapshot", "demo", "v1").Excluded), "/workspace/.env")
	m.refuses(exitNotFound, "cat", "demo@v1:.env")
	check(t, demo.delete(".env"))
	wantAbsent(t, dir+"/workspace/.env")
}

func TestTheFileAPIOnTwoHosts(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	b, _ := f.startHost()
	first, second := fileAPI{a, "demo"}, fileAPI{b, "demo"}
	a.loam("create", "demo")
	first.write("file", "from a")
	first.write("/memories/note.md", "learned\n")
	a.loam("sync")
	check(t, second.edit("file", "from a", "from b"))
	b.loam("sync")
	wantEqual(t, "the other host's edit", first.read("file"), "from b")

	dir := b.mount("demo")
	wantFile(t, dir+"/memories/note.md", "learned\n")
	wantError(t, "a write under another host's mount", errorOf(first.tryWrite("file", "lost")), client.Conflict)
	wantFile(t, dir+"/workspace/file", "from b")
}

func errorOf[T any](_ T, err error) error { return err }
