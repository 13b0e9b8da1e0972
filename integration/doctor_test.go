package integration

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/s3test"
)

// wantDiagnosis holds doctor's report against the one check that is not "ok", given as "NAME STATE", or against none.
func wantDiagnosis(t *testing.T, report outcome, want string, advice ...string) {
	t.Helper()
	type check struct{ Name, State, Detail string }
	var found []string
	for _, c := range decode[struct{ Checks []check }](t, report.stdout).Checks {
		// The warnings about the test's own host are not the test's doing.
		if isWanted := strings.HasPrefix(want, c.Name+" "); c.State == "failed" || isWanted {
			found = append(found, c.Name+" "+c.State)
			wantMention(t, c.Detail, advice...)
		}
	}
	if strings.Join(found, ", ") != want || (report.code == exitFailed) != strings.HasSuffix(want, "failed") {
		t.Errorf("want %q, got %v", want, report)
	}
}

func (m *machine) wantDiagnosis(want string, advice ...string) {
	m.t.Helper()
	wantDiagnosis(m.t, m.try("doctor", "--json"), want, advice...)
}

func TestDoctorExaminesAHome(t *testing.T) {
	m := newMachine(t)
	m.env = append(m.env, "TMPDIR="+m.dir)
	wantMention(t, m.loam("doctor"), "kernel", "fuse", "namespaces", "disk", "keys", "bucket")
	wantEqual(t, "what doctor left", entryNames(t, m.dir), nil)

	m.start()
	m.inside("demo", "echo kept >file")
	m.wantDiagnosis("daemon ok", "serves "+m.home)
	wantDiagnosis(t, m.try("doctor", "--json", "--home", m.home, "--socket", m.path("other.sock")), "daemon failed", "--socket")
	wantEqual(t, "doctor inside a sandbox", m.try("run", "demo", "--", "/run/loam/loam", "doctor").code, exitRefused)
	m.stop()

	config := m.file("home/config.toml", "polcy = 'x'")
	m.wantDiagnosis("config failed", "config.toml:1", "polcy")
	check(t, os.Remove(config))

	master := m.path("home/keys/master")
	check(t, os.Chmod(master, 0o644))
	m.wantDiagnosis("keys warning", "chmod 600")
	flipByte(t, master, 20)
	m.wantDiagnosis("keys failed", "damaged", "backup")
	check(t, os.Remove(master))
	m.wantDiagnosis("keys failed", "missing", "backup")
	wantAbsent(t, master)
}

func TestDoctorExaminesTheDisk(t *testing.T) {
	m := newMachine(t)
	for size, want := range map[string][]string{"16M": {"disk failed", "loam gc"}, "64M": {"disk warning", "loam gc"}} {
		m.with("LOAM_HOME="+smallDisk(t, size)+"/new/home").wantDiagnosis(want[0], want[1])
	}
	inMemory := exec.CommandContext(m.ctx, "unshare", "--mount", "sh", "-ec", `mkdir "$1"; mount -t tmpfs tmpfs "$1"; "$0" doctor --json --home "$1"`, loamBinary, m.path("memory"))
	inMemory.Env = m.env
	wantDiagnosis(t, capture(inMemory), "disk warning", "reboot")
}

func TestDoctorExaminesAnOrdinaryUsersRights(t *testing.T) {
	wantDiagnosis(t, newOrdinaryUser(t, "600").attempt("loam doctor --json"), "fuse failed", "chmod 666 /dev/fuse")
	u := newOrdinaryUser(t, "666")
	wantDiagnosis(t, u.attempt("loam doctor --json"), "")
	wantDiagnosis(t, u.attempt("loam doctor --json --home /home-of-nobody"), "disk failed", "--home")

	// As in a container that was given the device, and no privilege.
	powerless := exec.CommandContext(u.ctx, "setpriv", "--bounding-set", "-sys_admin", loamBinary, "doctor")
	powerless.Env = u.env
	report := capture(powerless)
	wantMention(t, report.stdout, "cannot mount a volume", "cannot make namespaces", "CAP_SYS_ADMIN")
	wantMention(t, report.stderr, "failed checks: fuse, namespaces")
}

func TestDoctorExaminesTheBucket(t *testing.T) {
	f := newFleet(t)
	m, proxy := f.newHost()
	m.file("home/config.toml", "remote = '"+f.url+"'\nkey_file = '"+f.keyFile+"'")
	m.wantDiagnosis("bucket ok", f.url)
	wantAbsent(t, f.keyFile)
	m.withoutCredentials().wantDiagnosis("bucket failed", "no credentials")
	proxy.Inject(s3test.Always(s3test.IgnoreCondition))
	m.wantDiagnosis("bucket failed", "conditional writes")
	proxy.Inject(nil)

	m.start()
	m.inside("demo", "true")
	m.withoutCredentials().wantDiagnosis("bucket ok", "the daemon reaches")
	proxy.Inject(s3test.Always(s3test.Deny))
	m.wantDiagnosis("bucket failed", "refused", "AWS_*")
	proxy.Inject(nil)
	m.eventually("the bucket is back", func() bool { return m.try("doctor").code == 0 })
	m.stop()

	m.wantDiagnosis("bucket ok", f.url)
	writeFile(t, f.keyFile, strings.Repeat("another key ", 4))
	wantMention(t, m.try("doctor").stdout, "failed", "is not the one of "+f.url, "copy that from a host")
}
