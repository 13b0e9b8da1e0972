package integration

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

func TestExportOfASandboxHasItsStoredRoutesAndImportsAgain(t *testing.T) {
	m := startWithPolicy(t, `route = [
		{ path = "/workspace", exclude = [".env"] },
		{ path = "/workspace/build/cache", backend = "scratch" },
		{ path = "/workspace/docs", backend = "volume" },
	]`)
	dir := m.mount("demo")
	shell(t, dir, `echo old | tee workspace/{file,.env,build/cache/object,docs/page} outputs/report memories/notes scratch/junk`)
	m.loam("snapshot", "demo", "v1")
	shell(t, dir, `echo new | tee workspace/file memories/notes`)
	for ref, content := range map[string]string{"demo@v1": "old\n", "demo": "new\n"} {
		m.loam("export", ref, m.path(ref))
		wantEqual(t, "names in "+ref, slices.Sorted(maps.Keys(survey(t, m.path(ref), withoutTimes))),
			strings.Fields("memories memories/notes outputs outputs/report workspace workspace/build workspace/docs workspace/docs/page workspace/file"))
		wantFile(t, m.path(ref, "workspace/file"), content)
		wantFile(t, m.path(ref, "memories/notes"), content)
	}
	wantEqual(t, "the export of one file", m.script(`loam export demo@v1:docs/page - | tar -t`), "page\n")

	m.loam("create", "copy", "--user", "other")
	m.script(`loam export demo - | loam import - copy:/; loam export copy again`)
	wantEqual(t, "the copy", survey(t, m.path("again"), withTimes), survey(t, m.path("demo"), withTimes))
	// A host's copy of a mount has the mount point of the scratch route.
	check(t, os.Mkdir(m.path("demo/workspace/build/cache"), 0o755))
	m.loam("import", m.path("demo/workspace"), "copy:/workspace")
}

func TestExportWritesThroughNoLinkAndGrantsNoPrivilege(t *testing.T) {
	m := startMachine(t)
	shell(t, m.workspace("demo"), `mkdir dir; echo new | tee a dir/file z; chmod 6755 a`)
	m.script(`mkdir -p host/{outside,in-dir,in-file,in-the-way/z}; cd host; echo old | tee outside/file {in-dir,in-file,in-the-way}/a
		ln -s ../outside in-dir/dir; ln -s ../outside/file in-file/z; ln -s outside link; ln -s outside/file link.tar`)
	export := func(code int, mention, destination string) mistake {
		return mistakeOf(code, mention, "export", "demo:/workspace", m.path("host")+"/"+destination)
	}
	before := survey(t, m.path("host"), withoutTimes)
	m.refusesAll(
		export(exitUsage, `in-dir/dir" is a symbolic link`, "in-dir"),
		export(exitUsage, `in-file/z" is a symbolic link`, "in-file"),
		export(exitUsage, "symbolic link", "link"),
		export(exitUsage, "symbolic link", "link/"),
		export(exitUsage, "symbolic link", "link.tar"),
		export(exitConflict, "in-the-way/z", "in-the-way"),
		export(exitUsage, ".zip", "out.zip"),
		export(exitFailed, "not a directory", "outside/file"),
		export(exitFailed, "no such file", "missing/out.tar"),
		mistakeOf(exitNotFound, "nothing", "export", "demo:nothing", m.path("host/out")),
		mistakeOf(exitRefused, "secret", "export", "demo:/secrets", m.path("host/out")),
	)
	wantEqual(t, "the host's files", survey(t, m.path("host"), withoutTimes), before)

	wantMention(t, m.loam("export", "demo:/workspace", m.path("host/outside")), "left out 1 ")
	wantEqual(t, "the mode in a directory", permissions(t, m.path("host/outside/a")), 0o755)
	wantFile(t, m.path("host/outside/file"), "old\n")
	wantMention(t, m.script(`loam export demo:a - | tar -tv`), "-rwsr-sr-x")
}

func TestExportImportAndBisectWithoutRoot(t *testing.T) {
	u := newOrdinaryUser(t, "666")
	shell(t, u.plantPortableTree("source"), `chmod 0 empty; tar -cSf ../source.tar --xattrs --warning=none .`)
	wantMention(t, u.do(`loam run demo -- true; loam snapshot demo empty
		loam import "$1" demo:/workspace; loam export demo:/workspace out`, u.path("source.tar")), "left out 2 ")
	wantEqual(t, "what arrived", u.do(`cat out/locked/file; stat -c %a out/{locked,empty}; ls -A out | grep -cE 'null|loop|\.loam' || true`), "inside\n555\n0\n0\n")

	u.do(`echo mine >out/first`)
	wantMention(t, u.attempt(`loam export demo:/workspace out`).stderr, "out/locked/file", "permission denied")
	wantEqual(t, "a file after the refused export", u.do(`cat out/first`), "mine\n")
	wantMention(t, u.attempt(`loam import out demo:copy`).stderr, "out/empty", "permission denied")
	wantEqual(t, "the exit code of ls after the refused import", u.attempt(`loam ls demo:copy`).code, exitNotFound)

	wantMention(t, u.do(`loam snapshot demo full; loam bisect demo@empty demo -- sh -ec 'touch /memories/new 2>&1 | grep -q Read-only; test ! -e first'`), "(full)\nto see")
}

func TestExportOfDamagedDataLeavesNothing(t *testing.T) {
	m := startMachine(t)
	m.saveNoise("demo", 1, 8*mib)
	m.stop()
	pack := m.homeFiles("packs/*")[0]
	flipByte(t, pack, lengthOf(t, pack)/2)
	m.start()
	for _, name := range []string{"out", "out.tgz"} {
		m.refuses(exitDamaged, "export", "demo:/workspace", m.path(name))
		wantAbsent(t, m.path(name))
	}
}

func TestAMountedSnapshotIsReadOnlyAndStaysAsItWas(t *testing.T) {
	m := startMachine(t)
	m.loam("drive", "create", "data")
	live := m.mount("demo", "--drive", "data:/data")
	routes := []string{"/workspace", "/outputs", "/memories", "/data"}
	plantEveryFileType(t, live+"/workspace")
	want := map[string]map[string]string{}
	for _, route := range routes {
		writeFile(t, live+route+"/file", "old")
		want[route] = survey(t, live+route, withTimes)
	}
	m.loam("snapshot", "demo", "v1")
	shell(t, live, `rm -r workspace/deep; echo new | tee {workspace,outputs,memories,data}/file`)

	old := m.mounted("demo@v1")
	wantEqual(t, "source", old.Source, client.SourceSnapshot)
	for _, route := range routes {
		file := old.Dir + route + "/file"
		for change, err := range map[string]error{
			"write": os.WriteFile(file, nil, 0o644), "create": os.WriteFile(file+"2", nil, 0o644), "mkdir": os.Mkdir(file+"2", 0o755),
			"remove": unix.Unlink(file), "rename": os.Rename(file, file+"2"), "link": os.Link(file, file+"2"),
			"chmod": os.Chmod(file, 0), "truncate": os.Truncate(file, 0), "setxattr": unix.Setxattr(file, "user.a", nil, 0),
		} {
			wantError(t, change+" in "+route, err, unix.EROFS)
		}
	}
	m.killWorker()
	m.loam("gc", "--grace", "0s")
	for _, route := range routes {
		wantEqual(t, "the snapshot's "+route, survey(t, old.Dir+route, withTimes), want[route])
	}

	log := m.loam("--json", "log", "demo")
	m.loam("unmount", "demo@v1")
	wantEqual(t, "what the unmount leaves", entryNames(t, old.Dir), nil)
	wantEqual(t, "the log", m.loam("--json", "log", "demo"), log)
	wantFile(t, live+"/workspace/file", "new\n")
	m.refusesAll(
		mistakeOf(exitNotFound, "v9", "mount", "demo@v9", m.path("mnt/none")),
		mistakeOf(exitNotFound, "nobody", "mount", "nobody@v1", m.path("mnt/none")),
	)
}

func TestExportCountsAnAttributeThatTheHostCannotHold(t *testing.T) {
	m := startMachine(t)
	file, value := m.workspace("demo")+"/file", noise(1, 32*kib)
	writeFile(t, file, "content")
	check(t, unix.Setxattr(file, "user.large", value, 0))
	want := 0
	if unix.Setxattr(m.file("probe", ""), "user.large", value, 0) != nil { // as on ext4
		want = 1
	}
	wantEqual(t, "what was left out", ask[struct{ Lost int }](m, "export", "demo:/workspace", m.path("out")).Lost, want)
	wantFile(t, m.path("out/file"), "content")
}
