package integration

import (
	"fmt"
	"os"
	"testing"

	"github.com/loamfs/loam/client"
)

// An agent's repository moves between two hosts five times, and stays equal to a native twin. The first
// host loses its whole disk after each of its turns, and the second comes back to what it remembers.
func TestAcceptance03ResumeOnAnotherHost(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	hosts := make([]*machine, 2)
	hosts[0], _ = f.startHost()
	hosts[1], _ = f.startHost()
	native := t.TempDir()
	shell(t, native, `git init -q . && echo node_modules > .gitignore
		for p in $(seq 60); do
			mkdir -p node_modules/p$p/lib node_modules/.bin
			for f in 1 2 3 4; do seq $((p * f * 40)) > node_modules/p$p/lib/$f.js; done
			ln -s ../p$p/lib/1.js node_modules/.bin/p$p
		done
		chmod +x node_modules/p1/lib/1.js && ln node_modules/p2/lib/1.js node_modules/p2/twin.js
		git add -A && git commit -qm first`)
	const listing = `find . -path ./.git -prune -o -printf '%p %y %m %l' \( -type f -printf ' %n %s' -o -true \) -printf '\n' | sort
		find . -path ./.git -prune -o -type f -print0 | sort -z | xargs -0 sha256sum; git log --format='%s %T'; git status --short; git fsck 2>&1`

	for move := range 6 {
		m := hosts[move%2]
		mounted := m.mounted("repo", "--user", "alice")
		dir := mounted.Dir + "/workspace"
		if move == 0 {
			shell(t, native, `cp -a . "$1"`, dir)
		} else {
			// Every plane has come along: files, conversation, operations, memories, artifacts and history.
			wantEqual(t, "the source", mounted.Source, client.SourceResumed)
			m.wantTranscript("repo", said([]string{"0", "1", "2", "3", "4"}[:move]...))
			wantEqual(t, "the operation", ask[client.Op](m, "op", "begin", "repo", fmt.Sprint(move-1)).State, client.OpPending)
			wantFile(t, mounted.Dir+"/memories/last", fmt.Sprint(move-1))
			m.loam("artifact", "verify", "repo", "report")
			m.loam("artifact", "get", "repo", "report", "--bundle", "-o", m.path("bundle"))
			m.loam("verify", m.path("bundle"), "--public-key", m.file("public.pem", hosts[1-move%2].loam("key", "export")))
			wantEqual(t, "the first snapshot", m.loam("cat", "repo@move-0:/outputs/report"), "0")
		}
		wantEqual(t, fmt.Sprint("the tree after move ", move), shell(t, dir, listing), shell(t, native, listing))

		// The agent does one more turn, here and in the twin.
		for _, each := range []string{native, dir} {
			shell(t, each, `seq $1 9000 > src-$1.txt; echo $1 >> node_modules/p2/twin.js; rm -r node_modules/p1$1
				mv node_modules/p2$1 node_modules/moved$1; git add -A; git commit -qm "move $1"; git gc -q`, fmt.Sprint(move))
		}
		writeFile(t, mounted.Dir+"/outputs/report", fmt.Sprint(move))
		writeFile(t, mounted.Dir+"/memories/last", fmt.Sprint(move))
		m.say("repo", said(fmt.Sprint(move)))
		wantEqual(t, "the operation", ask[client.Op](m, "op", "begin", "repo", fmt.Sprint(move)).State, client.OpNew)
		wantEqual(t, "the version", ask[client.Turn](m, "turn", "repo").Artifacts[0].Version, move+1)
		m.loam("snapshot", "repo", fmt.Sprint("move-", move))
		m.loam("unmount", "repo")
		if m == hosts[0] {
			m.crash() // So that the unmount alone must have sent everything.
			check(t, os.RemoveAll(m.home))
			m.start(f.flags()...)
		}
	}
}
