package integration

import (
	"os"
	"testing"
)

func gitSeesACleanTree(t *testing.T, dir string) {
	status := shell(t, dir, `
		git init -q origin && cd origin
		echo 'echo hello' >tool && chmod +x tool && ln -s tool alias && ln -s nowhere dangling
		git add . && git commit -qm first && git gc -q
		git status --porcelain
		git clone -q . ../clone && cd ../clone
		git fsck --strict && git status --porcelain
		./alias`)
	wantEqual(t, "output", status, "hello\n")
}

func sqliteWritersLoseNothing(t *testing.T, dir string) {
	result := shell(t, dir, `
		sqlite3 db 'pragma journal_mode=wal; create table rows(writer, filler)'
		for writer in 1 2 3; do
			for _ in {1..50}; do echo "insert into rows values($writer, randomblob(3000));"; done |
				sqlite3 -bail -cmd '.timeout 60000' db &
		done
		wait
		sqlite3 db 'vacuum; pragma integrity_check; select count(*) from rows'`)
	wantEqual(t, "output", result, "wal\nok\n150\n")
}

func archiversReproduceATree(t *testing.T, dir string) {
	check(t, os.Mkdir(dir+"/original", 0o755))
	plantEveryFileType(t, dir+"/original")
	check(t, os.Remove(dir+"/original/socket")) // tar leaves sockets out
	leftToDo := shell(t, dir, `
		mkdir untarred
		tar -C original --format=posix --xattrs --sparse -c . | tar -C untarred --xattrs -xp
		rsync -aHX --modify-window=-1 original/ synced/
		rsync -aHX --modify-window=-1 --itemize-changes original/ synced/`)
	wantEqual(t, "changes found by a second rsync", leftToDo, "")
	original := survey(t, dir+"/original", withTimes)
	wantEqual(t, "tar's copy", survey(t, dir+"/untarred", withTimes), original)
	wantEqual(t, "rsync's copy", survey(t, dir+"/synced", withTimes), original)
}
