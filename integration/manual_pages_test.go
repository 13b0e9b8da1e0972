package integration

import (
	"testing"

	"github.com/loamfs/loam/internal/s3test"
)

// A story is what a page of the manual takes for granted. A page that has none gets demoSandbox.
type story struct {
	needs   func(*testing.T) *machine // more than a bare host
	setup   string                    // runs before the page's commands
	edits   [][2]string               // fill the page's placeholders, and add what happens between its commands
	outcome string                    // runs after them

	takesDays bool // to get the output that the page shows, so that is not compared
}

func (s story) machine(t *testing.T) *machine {
	if s.needs == nil {
		return newMachine(t)
	}
	return s.needs(t)
}

func withBucket(t *testing.T) *machine {
	m, _ := newFleet(t).newHost()
	return m
}

func withPodman(t *testing.T) *machine { return startPodman(t).machine }

// before has commands run ahead of a line of a page, which may have a prompt.
func before(line, commands string) [2]string {
	return [2]string{line, prompt.FindString(line) + commands + "\n" + line}
}

const demoSandbox = `loam run demo -- sh -c 'echo a,b >data.csv; echo good | tee /outputs/report.pdf >/outputs/report.md'`

var stories = map[string]story{
	"README.md":   {outcome: `test "$(loam artifact get demo notes.md)" = "first draft"`},
	"concepts.md": {},
	"files.md":    {outcome: `test "$(loam cat demo:notes/todo.md)" = "run tests"`},
	"api.md":      {setup: demoSandbox, outcome: `loam ls demo@v1`},
	"artifacts.md": {
		setup:   demoSandbox,
		edits:   [][2]string{before("$ loam turn demo               # the agent spoilt", `loam run demo -- sh -c 'echo bad >/outputs/report.md'`)},
		outcome: `test "$(loam artifact get demo report.md --version 3)" = good`,
	},
	"containers.md": {
		needs: withPodman,
		// The image stands in for Node.js, and the archive for Debian. Each has the one program that the page runs.
		setup: `trap 'podman rm --all --force --time 0' EXIT
			printf '#!/bin/sh\necho "#!/bin/sh" >/bin/jq; chmod +x /bin/jq' >../rootfs/bin/apt-get
			echo '#!/bin/sh' >../rootfs/bin/npm
			chmod +x ../rootfs/bin/{apt-get,npm}
			tar -C ../rootfs -cf debian.tar .
			podman import --change CMD=/bin/true debian.tar docker.io/library/node:22
			printf '[[route]]\npath = "/"\n[[entry]]\npath = "/"\ntar = "debian.tar"' >system.toml`,
		edits: [][2]string{
			{"loam run demo -- bash", "loam run demo -- bash </dev/null"},
			{" IMAGE\n", " node:22\n"},
			{"mount /dev/vdb /var/lib/loam\nloam run demo -- COMMAND", "loam run demo -- true"},
			before("loam attach demo", "loam daemon --detach; podman run --detach --name CONTAINER node:22 sleep 600"),
			before("loam daemon --detach --volume-plugin", "podman exec CONTAINER ls /workspace; loam daemon stop; mkdir -p /run/docker/plugins"),
		},
	},
	"history.md": {
		setup: demoSandbox + `; loam snapshot demo v1; loam export demo:/workspace .`,
		edits: [][2]string{
			before("$ loam diff try-3 --stat", `loam run try-3 -- sh -c 'echo 1,2 >>data.csv'`),
			before("$ loam tree", `loam snapshot try-2 v2; loam fork try-2@v2 deeper; loam mount demo /mnt/demo; for n in 1 4 5 6 7 8; do loam rm try-$n; done`),
		},
		outcome: `grep 1,2 data.csv`,
	},
	"install.md": {
		edits: [][2]string{
			{"ok  kernel      Linux 7.3.0 can bind routes and resend requests", "… kernel Linux …"},
			{"ok  containers  an engine is installed for --image", "… containers …"},
			before("loam daemon stop\n", demoSandbox+"; mkdir /mnt/safe /mnt/backup"),
			before("mkdir -m 700 /var/lib/loam", "rm -r /var/lib/loam"),
		},
		outcome: `test "$(loam cat demo:data.csv)" = a,b`,
	},
	"monitoring.md": {edits: [][2]string{{"curl -N", "curl --max-time 1 -N"}, {"action=promote'\n", "action=promote' || test $? = 28\n"}}},
	"retention.md":  {setup: demoSandbox, takesDays: true},
	"remote.md": {
		needs: withBucket,
		setup: `git init -q go; git -C go commit -q --allow-empty -m first`,
		edits: [][2]string{
			{"s3://agents/", "s3://" + s3test.Bucket + "/"},
			{"https://github.com/golang/go", `"$PWD/go"`},
			// Host a loses the sandbox with unsent work.
			before("$ loam diff demo.unsent", `a="loam --home /var/lib/a"; $a mount demo /mnt/a; loam mount demo /mnt/b --force; echo late >/mnt/a/workspace/late; $a sync || $a sync; unsent=$(loam list | grep -o 'demo.unsent-\w*')`),
			{"demo.unsent-5f3a09c1", "$unsent"},
			before("$ loam log memories/alice", `$a mount one /mnt/one --user alice; loam mount two /mnt/two --user alice; echo 2 >/mnt/two/memories/plan.json; loam sync; echo 1 >/mnt/one/memories/plan.json; $a sync || true; unmerged=$(loam log memories/alice | grep -om1 'unmerged-\w*')`),
			{"unmerged-9c1e02aa", "$unmerged"},
		},
		outcome: `grep late /mnt/b/workspace/late; grep 1 /mnt/two/memories/plan.json`,
	},
	"scan.md": {
		setup: `loam run demo -- sh -ec 'printf "\n\n%s\n" "$0" >/memories/notes.md; mkdir uploads; echo a,b >uploads/payroll.csv
			git init -q repo; git -C repo config core.fsmonitor ./watch' ` + plantedKeys()["github-pat"] + `; loam snapshot demo v1`,
		edits: [][2]string{{"$ loam scan demo@v1", "$ loam scan demo@v1 || test $? = 5"}, {"in 19 files", "in … files"}},
	},
	"transfer.md": {
		setup: `mkdir app; printf 'test:\n\ttest ! -e bug\n' >app/Makefile; git init -q; git add .; git commit -qm first; loam run demo -- true; loam drive create template`,
		edits: [][2]string{
			before("$ loam export demo@v1", `loam snapshot demo v1; loam run demo -- touch bug`),
		},
		outcome: `tar -tf app.tar.zst | grep Makefile; loam ls drive/template:/src/app`,
	},
	"turns.md": {
		setup: demoSandbox + `; echo {} | loam transcript append demo --stream subagents/a1; loam turn demo --label n=1; loam turn demo --label n=2
			printf '#!/bin/sh\necho message-$1' >send-invoice; chmod +x send-invoice; PATH=$PATH:$PWD`,
		edits:   [][2]string{{"case $(loam op", "loam run demo -- bash -e <<'END'\ncase $(loam op"}, {"esac\n", "esac\nEND\n"}},
		outcome: `loam op list demo | grep 'committed.*message-7'`,
	},
	"upkeep.md": {
		setup: `loam run old-job --user old -- true; loam run demo -- sh -c 'mkdir data; head -c 4M /dev/urandom >data/model.bin'; loam snapshot demo v1`,
		edits: [][2]string{
			before("$ loam check --read-data", `pack=$(ls -S /var/lib/loam/packs/* | sed -n 1p); printf damage | dd of=$pack bs=1 seek=2M conv=notrunc`),
			{"$ loam check --read-data\n", "$ loam check --read-data || test $? = 6\n"},
			{"packs/5d1c…", "packs/…"},
		},
	},
}
