package integration

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

func TestRestoreReplacesFilesAsGitCheckoutDoes(t *testing.T) {
	m := startMachine(t)
	dir := m.mount("demo")
	workspace := dir + "/workspace"
	writeFile(t, workspace+"/dir/changed", "good")
	writeFile(t, workspace+"/dir/unchanged", "same")
	writeFile(t, workspace+"/dir/deleted", "back")
	m.loam("snapshot", "demo", "good")

	shell(t, workspace+"/dir", `echo -n evil >changed; rm deleted; echo -n new >added`)
	writeFile(t, dir+"/memories/lesson", "learned")
	wantAbsent(t, workspace+"/dir/deleted") // the kernel now remembers that it is missing
	changed, unchanged := openFile(t, workspace+"/dir/changed", os.O_RDWR), openFile(t, workspace+"/dir/unchanged", os.O_RDWR)

	seenInside := shell(t, workspace+"/dir", `"$1" --home "$2" --json restore demo@good >"$3"; /bin/pwd; ls; cat changed`,
		loamBinary, m.home, m.path("result"))
	wantEqual(t, "in a working directory", seenInside, workspace+"/dir\nchanged\ndeleted\nunchanged\ngood")
	restored := decode[client.Restored](t, readFile(t, m.path("result")))
	wantEqual(t, "still open", restored.StillOpen, []string{"/workspace/dir/changed"})
	wantFile(t, workspace+"/dir/deleted", "back")
	wantAbsent(t, workspace+"/dir/added")
	wantFile(t, dir+"/memories/lesson", "learned")

	writeAt(t, changed, 4, "!")
	wantEqual(t, "the replaced file", readOpen(t, changed), "evil!")
	wantEqual(t, "its links", fstat(t, changed).Nlink, 0)
	wantStored(t, changed.Name(), []byte("good"))
	writeAt(t, unchanged, 4, "!")
	wantStored(t, unchanged.Name(), []byte("same!"))

	m.loam("restore", restored.Undo)
	wantEqual(t, "after the undo", shell(t, workspace+"/dir", `cat *`), "newevilsame")
}

func TestRestoreSeesAChangeOfEqualSizeAndTime(t *testing.T) {
	m := startMachine(t)
	path, stamp := m.workspace("demo")+"/file", time.Unix(1_000_000_000, 0)
	for seed := range 2 {
		writeFile(t, path, string(noise(seed, 200*kib)))
		check(t, os.Chtimes(path, stamp, stamp))
		m.loam("snapshot", "demo", fmt.Sprint("v", seed))
	}
	for _, seed := range []int{0, 1, 0} {
		readFile(t, path)
		m.loam("restore", fmt.Sprint("demo@v", seed))
		wantStored(t, path, noise(seed, 200*kib))
	}
}

func TestRestoreLeavesARunningProgramAlone(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	shell(t, workspace, `cp /bin/true program`)
	m.loam("snapshot", "demo", "old")
	output := shell(t, workspace, `
		cp /bin/bash program
		./program -c '"$0" --home "$1" restore demo@old >/dev/null && printf "%q\n" "still running"' "$1" "$2"
		cmp program /bin/true`, loamBinary, m.home)
	wantEqual(t, "output", output, "still\\ running\n")
}

func TestRestoreWithoutAMount(t *testing.T) {
	m := startMachine(t)
	file := m.workspace("demo") + "/file"
	writeFile(t, file, "good")
	m.loam("snapshot", "demo", "good")
	writeFile(t, file, "bad")
	m.loam("unmount", "demo")
	m.loam("restore", "demo@good")
	m.mount("demo")
	wantFile(t, file, "good")
}

// The two states differ in every file's bytes, in which names exist, and in which names share an inode.
const twoStates = `
	rm -rf tree && mkdir -p tree/sub churn && cd tree
	for name in read written mapped appended linked; do head -c 100000 /dev/zero | tr '\0' "$1" >$name; done
	ln read sub/read && ln written sub/written && ln linked "sub/linked-$1"
	ln -s "$1" symlink && echo "$1" >"only-$1"
	if [[ $1 == a ]]; then
		ln linked sometimes-linked && mkdir shifty && echo a >shifty/inner
	else
		cp linked sometimes-linked && echo b >shifty
	fi
	find . -exec touch -h -d 2020-01-01 {} +`

func TestRestoresUnderLoadShowNothingStale(t *testing.T) {
	m := startMachine(t)
	workspace := m.workspace("demo")
	tree, states := workspace+"/tree", []string{"a", "b"}
	want := map[string]map[string]string{}
	for _, state := range states {
		shell(t, workspace, twoStates, state)
		m.loam("snapshot", "demo", state)
		want[state] = survey(t, tree, withTimes)
	}

	// The phase counts the starts and ends of restores, so it is odd during one.
	var phase, created atomic.Int64
	for _, name := range []string{"read", "sub/read"} {
		keepDoing(t, func(int) error {
			began := phase.Load()
			content, err := os.ReadFile(tree + "/" + name)
			if err != nil {
				return err
			}
			allowed := states
			if began%2 == 0 && phase.Load() == began {
				allowed = []string{states[(began/2+1)%2]}
			}
			if !slices.ContainsFunc(allowed, func(state string) bool { return string(content) == strings.Repeat(state, 100000) }) {
				return fmt.Errorf("%s has %.10q (%s) in phase %d, want all of one of %q", name, content, digest(content), began, allowed)
			}
			return nil
		})
	}
	keepDoing(t, func(round int) error {
		defer created.Store(int64(round + 1))
		path := fmt.Sprint(workspace, "/churn/", round)
		_, listErr := os.ReadDir(tree)
		for _, err := range []error{listErr, os.WriteFile(path+".new", []byte("x"), 0o644), os.Rename(path+".new", path)} {
			// A restore may take the file away between two steps.
			if err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
		return nil
	})

	for round := range scaled(60, 500) {
		state := states[round%2]
		stopScribbling := scribble(t, tree)
		finished := int(created.Load())
		phase.Add(1)
		_, err := m.api().Restore(m.ctx, client.RestoreRequest{Ref: "demo@" + state})
		phase.Add(1)
		check(t, err)

		what := fmt.Sprintf("restore %d, to %s", round, state)
		wantEqual(t, what, survey(t, tree, withTimes), want[state])
		wantAbsent(t, tree+"/only-"+states[(round+1)%2])
		wantAbsent(t, fmt.Sprint(workspace, "/churn/", finished-1))
		for _, name := range entryNames(t, workspace+"/churn") {
			if number, _ := strconv.Atoi(strings.TrimSuffix(name, ".new")); number < finished {
				t.Fatalf("%s: churn/%s was made before it and is still listed", what, name)
			}
		}
		stopScribbling()
		wantEqual(t, what+", once the old files are flushed and closed", survey(t, tree, withTimes), want[state])
	}
}

// scribble keeps damaging files through descriptors and a mapping that it opens now.
func scribble(t *testing.T, tree string) (stop func()) {
	written, appended := openFile(t, tree+"/sub/written", os.O_RDWR), openFile(t, tree+"/appended", os.O_WRONLY|os.O_APPEND)
	mapped := openFile(t, tree+"/mapped", os.O_RDWR)
	memory, err := unix.Mmap(descriptor(mapped), 0, 100000, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	check(t, err)
	stopWriting := keepDoing(t, func(round int) error {
		offset := round * 4099 % len(memory)
		memory[offset] = '!'
		_, writeErr := written.WriteAt([]byte("!"), int64(offset))
		_, appendErr := appended.WriteString("!")
		return errors.Join(writeErr, appendErr)
	})
	return func() {
		stopWriting()
		check(t, errors.Join(mapped.Sync(), unix.Munmap(memory), mapped.Close(), written.Close(), appended.Close()))
	}
}
