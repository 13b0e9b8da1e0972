package integration

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/s3test"
)

// Two sandboxes read a dataset in S3, which one of them requires. They are restored once the dataset
// refuses them, and once it is gone. Their own files come back, and the dataset is an error: never
// an empty directory, and never a copy from the snapshot.
func TestAcceptance04RestoreWithoutAnExternalMount(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	host, _ := f.startHost()
	data := newDataset(t, f.server)
	m := host.with(data.Env()...)
	for sandbox, route := range map[string]string{"required": data.route("/data"), "optional": data.route("/data", "optional = true")} {
		m.inside(sandbox, `cp /data/hello.txt result`, "--manifest", m.file("manifest.toml", route))
		wantEqual(t, "external routes", ask[client.Taken](m, "snapshot", sandbox, "good").External, []string{"/data"})
		wantNothingAt(m, sandbox+"@good:/data/hello.txt")
	}
	dir := m.mount("optional")
	wantFile(t, dir+"/data/hello.txt", "hello\n") // The kernel has it cached from now on.

	for _, outage := range []struct {
		fault s3test.Fault
		exit  int
		errno error
		says  string
	}{{s3test.Deny, exitRefused, unix.EACCES, "refused"}, {s3test.Drop, exitUnreachable, unix.EIO, "cannot be reached"}} {
		m.inside("required", `echo spoilt >result`)
		writeFile(t, dir+"/workspace/result", "spoilt")
		data.Inject(s3test.Always(outage.fault))

		// The required route keeps its sandbox from being mounted, but not from being restored and read.
		m.loam("restore", "required@good")
		wantEqual(t, "the restored file", m.loam("cat", "required:result"), "hello\n")
		mounting := make(chan outcome)
		go func() { mounting <- m.try("mount", "required", m.path("refused")) }() // It may wait for a while.

		// The other one is restored under its live mount.
		m.loam("restore", "optional@good")
		wantFile(t, dir+"/workspace/result", "hello\n")
		listing := make(chan error)
		go func() { _, err := os.ReadDir(dir + "/data"); listing <- err }()
		_, err := os.ReadFile(dir + "/data/hello.txt")
		wantError(t, "read the dataset", err, outage.errno)
		wantError(t, "list the dataset", <-listing, outage.errno)
		wantMention(t, m.loam("status"), "/data of optional is unavailable", outage.says)

		refused := <-mounting
		wantEqual(t, "the exit code of the mount", refused.code, outage.exit)
		wantMention(t, refused.stderr, `"/data"`, data.source)
		wantEqual(t, "mounted sandboxes", len(ask[client.Status](m, "status").Mounts), 1)

		data.Inject(nil)
		m.eventually("the route recovers", func() bool { _, err := os.ReadFile(dir + "/data/hello.txt"); return err == nil })
	}

	// A snapshot does not bring back the credentials that it was made with.
	wantMention(t, m.withoutCredentials().refuses(exitRefused, "mount", "required@good", m.path("refused")), `"/data"`, "no credentials")
	// Nor the dataset as it was.
	data.put("hello.txt", "changed\n")
	wantEqual(t, "the files in the end", m.inside("required", `cat result /data/hello.txt`), "hello\nchanged\n")
}
