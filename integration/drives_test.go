package integration

import (
	"fmt"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

func TestDriveHasOneWriterAndManyReaders(t *testing.T) {
	m := startMachine(t)
	wantEqual(t, "default size", ask[client.Entry](m, "drive", "create", "data").Size, 1<<40)
	written := m.mount("writer", "--drive", "data:/data") + "/data/file"
	writeFile(t, written, "one")
	m.loam("snapshot", "drive/data", "v1")
	following := m.mount("reader", "--drive", "data:/workspace/in/data:ro") + "/workspace/in/data/file"
	pinned := m.mount("pinned", "--drive", "data@v1:/data") + "/data/file"
	wantFile(t, following, "one")

	writeFile(t, written, "two")
	wantFile(t, following, "two")
	wantFile(t, pinned, "one")
	for _, path := range []string{following, pinned} {
		wantError(t, "write to "+path, os.WriteFile(path, nil, 0o644), unix.EROFS)
	}
	m.refusesAll(
		mistakeOf(exitConflict, "data", "mount", "rival", m.path("unused"), "--drive", "data:/data"),
		mistakeOf(exitConflict, "data", "rm", "drive/data"),
	)

	m.loam("unmount", "writer")
	wantEqual(t, "seen by the next writer", m.inside("next", `cat /data/file; echo -n three >/data/file`, "--drive", "data:/data"), "two")
	m.mount("writer") // remembers its drive
	wantFile(t, written, "three")
}

func TestForksGetTheirOwnCopyOfAWritableDrive(t *testing.T) {
	m := startMachine(t)
	m.loam("drive", "create", "data")
	original := m.mount("demo", "--drive", "data:/data") + "/data/file"
	writeFile(t, original, "at the snapshot")
	m.loam("snapshot", "demo", "v1")
	writeFile(t, original, "later")

	m.loam("fork", "demo@v1", "try")
	wantEqual(t, "in the fork", m.inside("try", `cat /data/file; echo -n forked >/data/file`), "at the snapshot")
	wantEqual(t, "the fork's drive", m.loam("cat", "drive/data.try:/file"), "forked")
	m.loam("restore", "demo@v1")
	wantFile(t, original, "later") // a restore leaves a drive alone, unless it is the workspace
	m.loam("fork", "drive/data", "backup")
	wantEqual(t, "a fork of the drive itself", m.loam("cat", "drive/backup:/file"), "later")
}

func TestDriveAsWorkspaceIsRewound(t *testing.T) {
	m := startMachine(t)
	m.loam("drive", "create", "project", "--size", "4MiB")
	workspace := m.workspace("demo", "--drive", "project:/workspace")
	writeFile(t, workspace+"/file", "good")
	m.loam("snapshot", "demo", "good")
	fillUp(t, workspace, mib, 4)
	m.loam("restore", "demo@good")
	wantEqual(t, "names", entryNames(t, workspace), []string{"file"})
}

func TestTemplateDriveCostsItsUsersNothing(t *testing.T) {
	m := startMachine(t)
	project := m.workspace("builder") + "/project"
	check(t, os.Mkdir(project, 0o755))
	plantEveryFileType(t, project)
	want := survey(t, project, withTimes)
	m.loam("drive", "create", "template", "--from", "builder:/workspace/project")

	before := storedBytes(m)
	for i := range 5 {
		workspace := m.workspace(fmt.Sprint("job-", i), "--from", "drive/template", "--user", fmt.Sprint("user-", i))
		wantEqual(t, "workspace", survey(t, workspace, withTimes), want)
		shell(t, workspace, `echo edit >>large`)
		m.loam("unmount", fmt.Sprint("job-", i))
	}
	wantAtMost(t, "bytes stored for five copies of 3 MiB", storedBytes(m)-before, 2*mib)
}

func TestBadDrivesChangeNothing(t *testing.T) {
	m := startMachine(t)
	m.loam("drive", "create", "private", "--user", "u1", "--size", "16TiB")
	m.loam("create", "own", "--user", "u1", "--drive", "private:/data")
	m.refusesAll(
		mistakeOf(exitConflict, "private", "drive", "create", "private"),
		mistakeOf(exitUsage, "16 TiB", "drive", "create", "new", "--size", "17TiB"),
		mistakeOf(exitUsage, "plenty", "drive", "create", "new", "--size", "plenty"),
		mistakeOf(exitNotFound, "absent", "drive", "create", "new", "--from", "own:/workspace/absent"),
		mistakeOf(exitNotFound, "ghost", "create", "new", "--drive", "ghost:/data"),
		mistakeOf(exitNotFound, "v9", "create", "new", "--user", "u1", "--drive", "private@v9:/data"),
		mistakeOf(exitRefused, "private", "create", "new", "--user", "u2", "--drive", "private:/data:ro"),
		mistakeOf(exitUsage, "--drive", "create", "new", "--drive", "private"),
		mistakeOf(exitUsage, "/proc", "create", "new", "--user", "u1", "--drive", "private:/proc"),
		mistakeOf(exitUsage, "..", "create", "new", "--user", "u1", "--drive", "private:/data/../etc"),
	)
}
