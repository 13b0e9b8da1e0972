package integration

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

// Ann has data in every plane, on three hosts and in a bucket that keeps old versions. One host has her
// sandbox mounted, and one is off. All her names and all her content have the word "canary" in them.
func TestAcceptance08DeleteAUser(t *testing.T) {
	t.Parallel()
	const ann = "ann.canary@example.org"
	f, external := newFleet(t), t.TempDir()
	check(t, f.server.KeepVersions())
	hosts := make([]*machine, 3)
	start := func(m *machine) {
		m.start(append(f.flags(), "--policy", m.file("policy.toml", fmt.Sprintf("[[route]]\npath = '/host'\nbackend = 'host'\nsource = %q", external)))...)
	}
	for i := range hosts {
		hosts[i], _ = f.newHost()
		start(hosts[i])
	}
	m, busy, off := hosts[0], hosts[1], hosts[2]

	// Bob and Ann start from one template, and both write one of its files again.
	m.file("template/model.bin", string(noise(1, 300*kib)))
	m.loam("drive", "create", "template")
	m.loam("drive", "create", "team")
	m.loam("import", m.path("template"), "drive/template:/")
	bob := m.workspace("bobs", "--user", "bob", "--from", "drive/template")
	writeFile(t, bob+"/same.bin", string(noise(2, 200*kib)))
	m.loam("promote", "bobs", "/workspace/same.bin")
	m.loam("unmount", "bobs")

	m.loam("drive", "create", "canary-drive", "--user", ann)
	root := m.mount("canary-job", "--user", ann, "--from", "drive/template", "--drive", "canary-drive:/own")
	writeFile(t, root+"/workspace/same.bin", string(noise(2, 200*kib)))
	for _, route := range []string{"workspace", "memories", "outputs", "own"} {
		writeFile(t, root+"/"+route+"/canary.txt", strings.Repeat("a canary's secret\n", 500))
	}
	m.say("canary-job", said("canary"))
	m.loam("op", "begin", "canary-job", "pay-canary")
	m.loam("turn", "canary-job", "--label", "bird=canary")
	m.loam("promote", "canary-job", "/workspace/canary.txt", "--name", "user:canary-notes")
	m.loam("snapshot", "canary-job", "canary-v1")
	m.loam("export", "canary-job@canary-v1", m.path("export.tar"))
	m.loam("unmount", "canary-job")
	m.loam("fork", "canary-job@canary-v1", "canary-fork")
	m.inside("canary-team", "echo minutes > /team/notes", "--user", ann, "--drive", "team:/team")
	m.inside("canary-removed", "head -c 300000 /dev/urandom > dead", "--user", ann)
	m.loam("rm", "canary-removed")
	m.loam("gc", "--grace", "0s")
	off.inside("canary-fork", "cat canary.txt")
	off.stop()
	mounted := busy.workspace("canary-fork")
	writeFile(t, mounted+"/unsent", "a canary in the journal")

	others := func(m *machine) []any {
		return []any{m.surveyRoutes("bobs").Files, m.try("unmount", "bobs").code, m.loam("cat", "drive/template:/model.bin"), m.loam("artifact", "get", "bobs", "same.bin")}
	}
	othersBefore, before, public := others(m), f.remains(), m.file("public.pem", m.loam("key", "export"))

	// Nothing happens without --yes, and a dry run lists what the real one then takes.
	m.refuses(exitUsage, "erase", "--user", ann)
	m.refuses(exitNotFound, "erase", "--user", "nobody", "--yes")
	listed := ask[client.Erased](m, "erase", "--user", ann, "--dry-run")
	wantFile(t, mounted+"/unsent", "a canary in the journal")
	erased := ask[client.Erased](m, "erase", "--user", ann, "--yes", "--receipt", m.path("receipt.json"))
	wantEqual(t, "what went", erased.Removed.Refs, listed.Removed.Refs)
	var refs, unreached []string
	for _, r := range erased.Removed.Refs {
		refs = append(refs, r.Ref)
	}
	wantEqual(t, "the refs", refs, []string{"canary-fork", "canary-job", "canary-team", "drive/canary-drive", "drive/canary-drive.canary-fork", "memories/" + ann})
	wantEqual(t, "artifacts, operations and hosts", []int{erased.Removed.ArtifactVersions, erased.Removed.Operations, len(erased.Removed.Hosts)}, []int{2, 1, 1})
	for _, u := range erased.Unreached {
		unreached = append(unreached, u.Kind+" "+u.Name)
	}
	wantMention(t, strings.Join(unreached, "\n"), "host ", "external_route "+external, "tenant_drive drive/team", "export canary-job", "framework", "backup")
	wantMention(t, m.loam("verify", m.path("receipt.json"), "--public-key", public), ann)
	m.refuses(exitDamaged, "verify", m.file("forged.json", strings.Replace(readFile(t, m.path("receipt.json")), `"keys": 1`, `"keys": 2`, 1)), "--public-key", public)

	// The mount has been taken away, and the host that was off catches up by itself.
	if _, err := os.ReadFile(mounted + "/unsent"); err == nil {
		t.Error("a mount outlived the erasure")
	}
	start(off)
	off.eventually("the last host has purged", func() bool { return strings.Contains(off.log(), "an owner has been erased") })
	for _, each := range hosts {
		each.refuses(exitNotFound, "log", "canary-job")
		each.loam("check", "--read-data")
		each.loam("audit", "verify")
		remains{"the audit record": []byte(each.loam("audit", "--json"))}.wantNoTrace(t, ann, "canary-job", "canary-v1")
		wantEqual(t, "the others' data", others(each), othersBefore)
	}
	wantMention(t, m.loam("audit"), "erase")

	// No file, object or old version is hers or names her, in the clear or under any key that remains.
	after := f.remains()
	all := maps.Clone(after)
	for _, each := range hosts {
		each.stop()
		maps.Copy(all, each.remains())
	}
	all.wantNoTrace(t, "canary")
	wantEqual(t, "what is named by her id", all.named(erased.Owner), nil)
	wantEqual(t, "the old versions of keys", after.named("an old keys/"), nil)
	remaining := all.keys(t, f.keyFile)
	after.opened(remaining).wantNoTrace(t, "canary")

	// A copy of her packs and records opened with the keys of then, and opens with none of now.
	copies := slices.DeleteFunc(before.named(erased.Owner), func(name string) bool {
		return !strings.HasPrefix(name, "packs/") && !strings.HasPrefix(name, "streams/")
	})
	wantEqual(t, "the copies that opened", len(before.opened(before.keys(t, f.keyFile)).named(erased.Owner)) >= len(copies) && len(copies) > 5, true)
	wantEqual(t, "the copies that open", before.opened(remaining).named(erased.Owner), nil)
}
