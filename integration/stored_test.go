package integration

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

var newStoredHome = flag.String("store-home", "", "keep the home that TestStoredHomesOpenWhole makes in this new `directory`")

// storedFacts is what the daemon that wrote a home said of it. It carries its own questions,
// so that a later release asks an old home only for what that can have.
type storedFacts struct {
	Answers []storedAnswer
	Trees   []storedTree
}

type storedAnswer struct {
	Command []string
	JSON    any    `json:",omitempty"` // with --json
	Digest  string `json:",omitempty"` // of any other output
}

type storedTree struct {
	Mount []string // the reference and its flags
	Files map[string]string
}

// TestStoredHomesOpenWhole opens each home in testdata/stored, and one that this build has just made.
func TestStoredHomesOpenWhole(t *testing.T) {
	fresh := filepath.Join(t.TempDir(), "fresh")
	storeHome(t, fresh)
	if *newStoredHome != "" {
		check(t, os.CopyFS(*newStoredHome, os.DirFS(fresh)))
	}
	homes := []string{fresh}
	for _, name := range entryNames(t, "testdata/stored") {
		homes = append(homes, filepath.Join("testdata/stored", name))
	}
	for _, dir := range homes {
		t.Run(filepath.Base(dir), func(t *testing.T) { openStoredHome(t, dir) })
	}
}

func openStoredHome(t *testing.T, dir string) {
	facts := decode[storedFacts](t, readFile(t, dir+"/facts.json"))
	m := newMachine(t)
	check(t, os.CopyFS(m.home, os.DirFS(dir+"/home")))
	m.start()
	m.loam("check", "--read-data")
	m.refuses(exitNotFound, "log", "brief", "--tenant", "acme")
	for _, want := range facts.Answers {
		if got := m.answer(want.Command...); got.Digest != want.Digest || !includes(got.JSON, want.JSON) {
			t.Errorf("%q answers\n%v, not\n%v", want.Command, got, want)
		}
	}
	m.say("demo", storedEntry)
	if transcript := m.loam("transcript", "read", "demo"); strings.Count(transcript, storedEntry) != 1 {
		t.Errorf("a stored uuid was forgotten:\n%s", transcript)
	}
	// Without its receipt, this would find the name taken.
	_, err := m.api().Snapshot(client.WithIdempotencyKey(m.ctx, storedRequestKey), storedRequest)
	check(t, err)

	m.loam("gc")
	for _, want := range facts.Trees {
		wantEqual(t, fmt.Sprint("the files of ", want.Mount), m.visit(want.Mount...).Files, want.Files)
	}
	m.loam("merge", "side", "demo")
	writeFile(t, m.workspace("demo")+"/later", "later")
	m.loam("turn", "demo")
	m.loam("check", "--read-data")
}

// includes is equality of JSON values, except that got's objects may have more fields.
func includes(got, want any) bool {
	switch want := want.(type) {
	case map[string]any:
		got, ok := got.(map[string]any)
		for field, value := range want {
			ok = ok && includes(got[field], value)
		}
		return ok
	case []any:
		got, ok := got.([]any)
		return ok && slices.EqualFunc(got, want, includes)
	}
	return reflect.DeepEqual(got, want)
}

func (m *machine) answer(command ...string) storedAnswer {
	m.t.Helper()
	output := m.loam(command...)
	if slices.Contains(command, "--json") {
		return storedAnswer{Command: command, JSON: decode[any](m.t, output)}
	}
	return storedAnswer{Command: command, Digest: digest([]byte(output))}
}

// visit mounts a reference, surveys it, and unmounts it.
func (m *machine) visit(mount ...string) storedTree {
	m.t.Helper()
	tree := m.surveyRoutes(mount...)
	unmount := []string{"unmount", mount[0]}
	if at := slices.Index(mount, "--tenant"); at >= 0 {
		unmount = append(unmount, mount[at:at+2]...)
	}
	m.loam(unmount...)
	return tree
}

func (m *machine) surveyRoutes(mount ...string) storedTree {
	m.t.Helper()
	tree, dir := storedTree{mount, map[string]string{}}, m.mount(mount[0], append([]string{"--existing"}, mount[1:]...)...)
	for _, route := range entryNames(m.t, dir) {
		if route == ".loam" {
			continue
		}
		for name, line := range survey(m.t, filepath.Join(dir, route), withTimes) {
			tree.Files[strings.Trim(strconv.Quote(route+"/"+name), `"`)] = line
		}
	}
	return tree
}

// storeHome writes what a crashed daemon leaves of a home, and the facts about it, into dir.
func storeHome(t *testing.T, dir string) {
	m := startWithPolicy(t, storedPolicy)
	facts := useEveryStoredFeature(m)
	m.crash()
	for _, part := range []string{"keys", "packs", "streams", "journal", "audit"} {
		check(t, os.CopyFS(filepath.Join(dir, "home", part), os.DirFS(filepath.Join(m.home, part))))
	}
	encoded, err := json.MarshalIndent(facts, "", " ")
	check(t, err)
	writeFile(t, dir+"/facts.json", string(encoded)+"\n")
	m.start() // Clears the dead mounts.
	m.stop()
}
