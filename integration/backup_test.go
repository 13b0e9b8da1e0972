package integration

import (
	"os"
	"testing"
)

func TestABackupAndItsKeyRestoreAWholeHome(t *testing.T) {
	m := startMachine(t)
	m.inside("demo", "echo first >file; echo learned >/memories/note; echo report >/outputs/report")
	m.loam("turn", "demo")
	m.inside("demo", "echo second >file")
	publicKey := m.loam("key", "export")
	m.stop()
	shell(t, m.dir, `cp home/keys/master key; tar -C home --exclude ./keys/master --exclude ./index --exclude ./cache --exclude ./mounts -cf home.tar .
		rm -r home; mkdir -m 700 elsewhere; tar -C elsewhere -xf home.tar`)

	m.home = m.path("elsewhere")
	m.env = append(m.env, "LOAM_HOME="+m.home)
	wantMention(t, m.refuses(exitDamaged, "daemon", "--detach"), "keys/master", "backup")
	check(t, os.Rename(m.path("key"), m.path("elsewhere/keys/master")))
	m.start()
	m.loam("check", "--read-data")
	wantEqual(t, "the files", m.inside("demo", "cat file /memories/note"), "second\nlearned\n")
	wantEqual(t, "the snapshot", m.loam("cat", "demo@turn:file"), "first\n")
	wantEqual(t, "the artifact", m.loam("artifact", "get", "demo", "report"), "report\n")
	wantEqual(t, "the public key", m.loam("key", "export"), publicKey)
}
