package integration

import (
	"archive/tar"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/loamfs/loam/client"
)

// A family is sandboxes, a drive and a user's memories, which fork from and merge into each other. Files are only
// added, so every merge must give the union of both sides, whichever way the files came to them.
type family struct {
	*machine
	outer     *testing.T
	api       *client.Client
	user      string
	sandboxes []string
	forked    map[string]bool // whose memories are
	made      int
}

func (f *family) newName() string {
	f.made++
	return fmt.Sprint(f.user, "-", f.made)
}

func (f *family) drive() string { return "drive/" + f.user }

func (f *family) anySandbox(t *rapid.T) string {
	return rapid.SampledFrom(f.sandboxes).Draw(t, "sandbox")
}

func (f *family) names(t *rapid.T, ref, dir string) (names []string) {
	files, err := f.api.ListFiles(f.ctx, ref, dir)
	check(t, err)
	for _, file := range files {
		names = append(names, file.Name)
	}
	return names
}

// learn adds a file to each route of a sandbox.
func (f *family) learn(t *rapid.T, sandbox string) {
	name := f.newName() + rapid.SampledFrom([]string{"", ".log"}).Draw(t, "ending")
	archive := tarOf(f.outer, tar.Header{Name: "workspace/" + name}, tar.Header{Name: "outputs/" + name}, tar.Header{Name: "memories/" + name})
	_, err := f.api.Import(f.ctx, client.ImportRequest{Ref: sandbox, Path: "/", Archive: strings.NewReader(archive)})
	check(t, err)
}

func (f *family) grow(t *rapid.T) {
	if len(f.sandboxes) == 5 {
		t.Skip("more would seldom meet")
	}
	name, mode := f.newName(), rapid.SampledFrom([]string{"fork", "shared"}).Draw(t, "memories")
	if len(f.sandboxes) == 0 || rapid.IntRange(0, 3).Draw(t, "from the drive") == 3 {
		f.loam("create", name, "--user", f.user, "--memories", mode, "--from", f.drive())
	} else {
		f.loam("fork", f.anySandbox(t), name, "--memories", mode)
	}
	f.sandboxes, f.forked[name] = append(f.sandboxes, name), mode == "fork"
	f.learn(t, name)
}

// merge checks each pair of directories, the source's and the target's, that the request should unite.
func (f *family) merge(t *rapid.T, req client.MergeRequest, dirs map[string]string) {
	if rapid.IntRange(0, 3).Draw(t, "partly") == 3 {
		req.Exclude = []string{"*.log"}
	}
	want := map[string][]string{}
	for from, to := range dirs {
		brought := slices.DeleteFunc(f.names(t, req.Source, from), func(name string) bool { return req.Exclude != nil && strings.HasSuffix(name, ".log") })
		want[to] = slices.Compact(slices.Sorted(slices.Values(append(brought, f.names(t, req.Target, to)...))))
	}
	merged, err := f.api.Merge(f.ctx, req)
	check(t, err)
	wantEqual(t, "conflicts", merged.Conflicts, nil)
	for dir, names := range want {
		wantEqual(t, fmt.Sprintf("%s after %+v", dir, req), f.names(t, req.Target, dir), names)
	}
}

func (f *family) twoSandboxes(t *rapid.T) (source, target string) {
	if source, target = f.anySandbox(t), f.anySandbox(t); source == target {
		t.Skip("it takes two")
	}
	return source, target
}

func (f *family) mergeSandboxes(t *rapid.T) {
	source, target := f.twoSandboxes(t)
	req := client.MergeRequest{Source: source, Target: target, Memories: rapid.Bool().Draw(t, "memories")}
	dirs := map[string]string{"/workspace": "/workspace", "/outputs": "/outputs"}
	if req.Memories && (f.forked[source] || f.forked[target]) {
		dirs["/memories"] = "/memories"
	}
	f.merge(t, req, dirs)
}

func (f *family) mergeVolume(t *rapid.T) {
	sandbox, volume, route := f.anySandbox(t), f.drive(), "/workspace"
	if f.forked[sandbox] && rapid.Bool().Draw(t, "memories") {
		volume, route = "memories/"+f.user, "/memories"
	}
	if rapid.Bool().Draw(t, "out") {
		f.merge(t, client.MergeRequest{Source: sandbox, Target: volume}, map[string]string{route: "/"})
	} else {
		f.merge(t, client.MergeRequest{Source: volume, Target: sandbox}, map[string]string{"/": route})
	}
}

func (f *family) adopt(t *rapid.T) {
	source, target := f.twoSandboxes(t)
	_, err := f.api.Restore(f.ctx, client.RestoreRequest{Ref: source, Into: target, Memories: rapid.Bool().Draw(t, "memories")})
	check(t, err)
}

func TestNoSequenceOfMergesErasesOrSkipsAFile(t *testing.T) {
	defaultFlags(t, map[string]string{"rapid.seed": "1", "rapid.checks": scaled("8", "300"), "rapid.steps": "30", "rapid.nofailfile": "true"})
	m, families := startMachine(t), 0
	rapid.Check(t, func(rt *rapid.T) {
		families++
		f := &family{machine: m, outer: t, api: m.api(), user: fmt.Sprint("family", families), forked: map[string]bool{}}
		m.loam("drive", "create", f.user, "--user", f.user)
		for range 3 {
			f.grow(rt)
		}
		rt.Repeat(map[string]func(*rapid.T){
			"grow": f.grow, "learn": func(t *rapid.T) { f.learn(t, f.anySandbox(t)) },
			"merge": f.mergeSandboxes, "merge again": f.mergeSandboxes, "merge a volume": f.mergeVolume, "adopt": f.adopt,
		})
	})
}
