package integration

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

func listedRefs(m *machine, flags ...string) []string {
	m.t.Helper()
	var refs []string
	for _, entry := range ask[[]client.Entry](m, append([]string{"list"}, flags...)...) {
		refs = append(refs, entry.Ref)
	}
	return refs
}

func TestScopesDecideWhoSharesARoute(t *testing.T) {
	m := startWithPolicy(t, "[[route]]\npath = '/team'\nscope = 'tenant'")
	shell(t, m.mount("writer", "--user", "auth0|123"), `touch workspace/file memories/file team/file`)
	for _, reader := range []struct {
		sandbox, sees string
		flags         []string
	}{
		{"same-user", "memories/file\nteam/file\n", []string{"--user", "auth0|123"}},
		{"other-user", "team/file\n", []string{"--user", "b@example.com"}},
		{"other-tenant", "", []string{"--user", "auth0|123", "--tenant", "acme"}},
	} {
		seen := shell(t, m.mount(reader.sandbox, reader.flags...), `find workspace memories team -type f`)
		wantEqual(t, "seen by "+reader.sandbox, seen, reader.sees)
	}
	wantEqual(t, "one user's sandboxes", listedRefs(m, "--user", "b@example.com"), []string{"other-user"})
	wantEqual(t, "one tenant's sandboxes", listedRefs(m, "--tenant", "acme"), []string{"other-tenant"})
	m.refusesAll(
		mistakeOf(exitNotFound, "writer", "--tenant", "acme", "cat", "writer:/workspace/file"),
		mistakeOf(exitConflict, "user", "mount", "writer", m.path("unused"), "--user", "b@example.com"),
	)
	m.loam("--tenant", "acme", "create", "writer") // names are unique only within a tenant
}

func TestMemoriesModesProtectTheUsersMemories(t *testing.T) {
	m := startMachine(t)
	shared := m.mount("main") + "/memories/notes"
	writeFile(t, shared, "first")
	readOnly := m.mount("reader", "--memories", "ro") + "/memories/notes"
	m.loam("fork", "main", "experiment", "--memories", "fork")
	forked := m.mount("experiment") + "/memories/notes"

	wantFile(t, forked, "first")
	writeFile(t, forked, "experimental")
	wantFile(t, shared, "first")
	writeFile(t, shared, "second")
	wantFile(t, readOnly, "second")

	// The modes are remembered, and inherited by forks.
	m.loam("fork", "reader", "reader-fork")
	m.stop()
	m.start()
	for _, sandbox := range []string{"reader", "reader-fork"} {
		wantError(t, "write by "+sandbox, os.WriteFile(m.mount(sandbox)+"/memories/notes", nil, 0o644), unix.EROFS)
	}
	m.mount("experiment")
	wantFile(t, forked, "experimental")
	wantFile(t, readOnly, "second")
}

func TestMemoriesHaveTheirOwnHistory(t *testing.T) {
	const user = "a@example.com"
	m := startMachine(t)
	left, right := m.mount("left", "--user", user)+"/memories/notes", m.mount("right", "--user", user)+"/memories/notes"
	writeFile(t, left, "true")
	m.loam("snapshot", "memories/"+user, "sane")
	writeFile(t, left, "false")
	wantFile(t, right, "false")
	wantEqual(t, "live memories", m.loam("cat", "memories/"+user+":/notes"), "false")

	m.loam("restore", "memories/"+user+"@sane")
	wantFile(t, left, "true")
	wantFile(t, right, "true")
	m.loam("unmount", "left")
	writeFile(t, right, "still mounted")
}

func TestPolicyCanRequireAUser(t *testing.T) {
	m := startWithPolicy(t, "[sandbox]\nrequire_user = true")
	m.refusesAll(mistakeOf(exitRefused, "--user", "create", "demo"), mistakeOf(exitRefused, "--user", "run", "demo", "--", "true"))
	m.loam("create", "demo", "--user", "u1")
	m.refusesAll(mistakeOf(exitRefused, "--user", "mount", "demo", m.path("unused")))
	m.mount("demo", "--user", "u1")
}

func TestOwnerIsShownAsTheMountAsks(t *testing.T) {
	m := startMachine(t)
	shell(t, m.workspace("template"), `git init -q . && echo text >mine && echo text >theirs && chown 77:77 theirs`)
	m.loam("snapshot", "template", "ready")
	workspace := m.workspace("job", "--from", "template@ready", "--owner", "1000:1000", "--user", "u1")
	wantEqual(t, "work as the owner", shell(t, workspace, `
		HOME=/ setpriv --reuid 1000 --regid 1000 --clear-groups sh -ec 'echo more >>mine; git add mine; touch ../outputs/a ../memories/a ../scratch/a'
		stat -c %u:%g . mine theirs`), "1000:1000\n1000:1000\n77:77\n")
	m.refusesAll(mistakeOf(exitConflict, "owner", "mount", "second", m.path("unused"), "--owner", "2000:2000", "--user", "u1"))

	m.loam("fork", "job", "job-fork")
	wantEqual(t, "owner in a fork", lstat(t, m.workspace("job-fork")+"/mine").Uid, ordinaryID)
}

func TestOwnSocketHasItsVerbsAndItsSnapshotCap(t *testing.T) {
	m := startWithPolicy(t, "[socket]\nverbs = ['snapshot', 'log']\nmax_snapshots = 3")
	socket := m.mount("demo") + "/.loam/control.sock"
	self := func(args ...string) []string { return append([]string{"--socket", socket}, args...) }
	m.loam(self("snapshot", "self", "named")...)
	oldest := ask[client.Taken](m, self("snapshot", "self")...)
	for range 3 {
		m.loam(self("snapshot", "self")...)
	}
	wantEqual(t, "snapshots at the cap", snapshotNames(m, "demo"), []string{"", "", "named"})
	m.refusesAll(
		mistakeOf(exitNotFound, oldest.ID, "restore", oldest.Ref),
		mistakeOf(exitRefused, "snapshot", self("snapshot", "self", "one-more")...),
		mistakeOf(exitRefused, "restore", self("restore", "self@named")...),
	)
	m.loam("snapshot", "demo", "from-the-host")
}
