package integration

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/s3test"
)

// A dataset is a prefix that the test writes, and that Loam reaches through a proxy.
type dataset struct {
	*s3test.Proxy
	t      *testing.T
	server *s3test.Server
	client *s3.Client
	source string
}

func newDataset(t *testing.T, server *s3test.Server) *dataset {
	d := &dataset{Proxy: server.NewProxy(), t: t, server: server, source: s3test.NewRemote() + "/"}
	t.Cleanup(d.Close)
	d.client = s3.New(s3.Options{BaseEndpoint: aws.String(string(server.Endpoint)), UsePathStyle: true, Region: "us-east-1",
		Credentials: credentials.NewStaticCredentialsProvider(s3test.AccessKey, s3test.SecretKey, ""), RequestChecksumCalculation: aws.RequestChecksumCalculationWhenRequired})
	d.put("hello.txt", "hello\n")
	return d
}

func (d *dataset) key(name string) *string {
	return aws.String(strings.TrimPrefix(d.source, "s3://"+s3test.Bucket+"/") + name)
}

func (d *dataset) tryPut(name, content string) error {
	_, err := d.client.PutObject(d.t.Context(), &s3.PutObjectInput{Bucket: aws.String(s3test.Bucket), Key: d.key(name), Body: strings.NewReader(content)})
	return err
}

func (d *dataset) put(name, content string) {
	d.t.Helper()
	check(d.t, d.tryPut(name, content))
}

func (d *dataset) remove(name string) {
	d.t.Helper()
	_, err := d.client.DeleteObject(d.t.Context(), &s3.DeleteObjectInput{Bucket: aws.String(s3test.Bucket), Key: d.key(name)})
	check(d.t, err)
}

// route is a table for a policy or a manifest.
func (d *dataset) route(path string, more ...string) string {
	return fmt.Sprintf("[[route]]\npath = %q\nbackend = 's3'\nsource = %q\n%s\n", path, d.source, strings.Join(more, "\n"))
}

// start starts a daemon that has no credentials, and gives them to the commands that follow.
func (d *dataset) start(policy string) *machine {
	m := startWithPolicy(d.t, policy)
	m.env = append(m.env, d.Env()...)
	return m
}

// with returns the machine with other variables for its commands.
func (m *machine) with(variables ...string) *machine {
	other := *m
	other.env = slices.Concat(m.env, variables)
	return &other
}

func (m *machine) withoutCredentials() *machine {
	return m.with("AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=")
}

func TestS3Routes(t *testing.T) {
	server := s3test.New(t)
	for name, test := range map[string]func(*testing.T, *dataset){
		"plain files": s3AsPlainFiles, "versions": s3VersionsNeverMix, "read-ahead": s3ReadsAhead, "credentials": s3CredentialsStayWithTheMount,
		"other credentials": s3OtherCredentials, "required": s3RequiredRouteFailsTheMount, "optional": s3OptionalRouteGivesErrors,
		"takeover": s3OutlivesTheWorker, "hang": s3HangHoldsUpNothingElse, "containers": s3InContainers, "rootless": s3WithoutRoot,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newDataset(t, server))
		})
	}
}

func s3AsPlainFiles(t *testing.T, d *dataset) {
	files := map[string]string{"hello.txt": "hello\n", "empty": "", "a/b/c/deep": "deep", "a.txt": "beside a", "a b+c%20&<é>\n.txt": "odd", "a/mid": string(noise(1, 700_001))}
	m := d.start("")
	for name, content := range files {
		d.put(name, content)
		m.file("want/"+name, content)
	}
	if d.server.Real { // The stand-in lists markers as no store does.
		d.put("marked/", "")
		check(t, os.Mkdir(m.path("want/marked"), 0o755))
	}
	data := m.mount("demo", "--owner", "1000:1000", "--manifest", m.file("manifest.toml", d.route("/data")+d.route("/workspace/in/data"))) + "/data"
	wantFile(t, data+"/a/b/c/deep", "deep")
	shell(t, m.dir, `diff -r want "$1"; diff -r want "$1/../workspace/in/data"; tar -C "$1" -c . | tar -t >/dev/null; df "$1"`, data)
	wantEqual(t, "a file's attributes", shell(t, data, `stat -c '%A %u:%g %s' hello.txt; find hello.txt -mmin -10`), "-rw-r--r-- 1000:1000 6\nhello.txt\n")
	for _, name := range []string{"missing", "hello", "a/b/missing", "\xff"} {
		wantAbsent(t, data+"/"+name)
	}
	wantError(t, "a long name", unix.Access(data+"/"+strings.Repeat("n", 256), unix.F_OK), unix.ENAMETOOLONG)
	wantError(t, "write", os.WriteFile(data+"/hello.txt", nil, 0o644), unix.EROFS)
	wantError(t, "remove", os.Remove(data+"/empty"), unix.EROFS)
	d.put("missing", "new")
	wantFile(t, data+"/missing", "new")

	taken := ask[client.Taken](m, "snapshot", "demo")
	wantEqual(t, "external routes", taken.External, []string{"/data", "/workspace/in/data"})
	wantNothingAt(m, taken.Ref+":/data/hello.txt")
	m.loam("restore", taken.Ref)
	wantEqual(t, "in a run", m.inside("demo", `cat /data/hello.txt in/data/hello.txt`), "hello\nhello\n")
	wantFile(t, m.mount(taken.Ref)+"/data/hello.txt", "hello\n")
	if traffic := d.Take(); traffic.Puts+traffic.Deletes > 0 {
		t.Errorf("Loam wrote to the bucket: %+v", traffic)
	}
}

func s3VersionsNeverMix(t *testing.T, d *dataset) {
	const size = 12 * mib
	first, second := noise(1, size), noise(2, size)
	d.put("big", string(first))
	path := d.start(d.route("/data")).mount("demo") + "/data/big"
	openAndStart := func(want []byte) *os.File {
		file, err := os.Open(path)
		check(t, err)
		t.Cleanup(func() { _ = file.Close() })
		start := make([]byte, 100)
		_, err = io.ReadFull(file, start)
		check(t, err)
		wantEqual(t, "the start", start, want[:100])
		return file
	}
	wantOnly := func(file *os.File, version []byte) {
		rest, err := io.ReadAll(file)
		wantError(t, "reading on", err, unix.ESTALE)
		if !bytes.HasPrefix(version[100:], rest) {
			t.Errorf("%d bytes were read, and some are of another version", len(rest))
		}
	}
	old := openAndStart(first)
	d.put("big", string(second))
	current := openAndStart(second)
	wantOnly(old, first)
	d.remove("big")
	wantOnly(current, second)
	_, err := os.Open(path)
	wantError(t, "open after the deletion", err, unix.ENOENT)
	d.put("big", "short")
	wantFile(t, path, "short")
}

func s3ReadsAhead(t *testing.T, d *dataset) {
	const size = 64 * mib
	content := noise(3, size)
	d.put("big", string(content))
	m := d.start(d.route("/data"))
	data := m.mount("demo") + "/data"
	d.Take()
	shell(t, data, `dd if=big bs=4k skip=9000 count=1 status=none >/dev/null`)
	wantAtMost(t, "bytes fetched for one page", int(d.Take().Downloaded), mib)

	var requests atomic.Int64
	d.Inject(func(*http.Request) s3test.Fault {
		if requests.Add(1) == 12 {
			return s3test.CutBody
		}
		return s3test.Pass
	})
	wantEqual(t, "the content", digest([]byte(readFile(t, data+"/big"))), digest(content))
	traffic := d.Take()
	wantAtMost(t, "bytes fetched", int(traffic.Downloaded), size+size/4)
	wantAtMost(t, "requests", traffic.Gets, size/mib*3/4)
	shell(t, data, `cat big >/dev/null`)
	wantAtMost(t, "bytes fetched for a cached file", int(d.Take().Downloaded), size*3/4) // A kernel short of memory drops some pages.
}

func s3CredentialsStayWithTheMount(t *testing.T, d *dataset) {
	// The daemon has credentials too, as when the first mount starts it.
	m := newMachine(t)
	m.env = append(m.env, d.Env()...)
	m.start("--policy", m.file("policy.toml", d.route("/data")))
	wantFile(t, m.mount("demo")+"/data/hello.txt", "hello\n")
	m.loam("snapshot", "demo", "v1")
	m.loam("fork", "demo", "copy")
	d.Take()
	for _, ref := range []string{"copy", "demo@v1"} {
		wantMention(t, m.withoutCredentials().refuses(exitRefused, "mount", ref, m.path("refused")), `"/data"`, "AWS_ACCESS_KEY_ID")
	}
	wantEqual(t, "requests without credentials", d.Take(), s3test.Traffic{})
	wantEqual(t, "the fork, given its own", m.inside("copy", `cat /data/hello.txt; env | grep AWS_ || true`), "hello\n")
	wantEqual(t, "a run that joins", m.withoutCredentials().inside("demo", `cat /data/hello.txt`), "hello\n")
	if d.server.Real {
		wantMention(t, m.with("AWS_SECRET_ACCESS_KEY=wrong").refuses(exitRefused, "run", "demo", "--", "true"), `"/data"`)
		wantFile(t, m.path("mnt/demo/data/hello.txt"), "hello\n")
	}
	m.loam("unmount", "demo")
	m.withoutCredentials().refuses(exitRefused, "mount", "demo", m.path("refused"))
	m.stop()
	wantEqual(t, "the search for the secret key", capture(exec.Command("grep", "-rlF", s3test.SecretKey, m.dir)).String(), outcome{code: 1}.String())
}

func s3OtherCredentials(t *testing.T, d *dataset) {
	m := newMachine(t)
	m.env = append(m.env, d.Env()...)
	m.with("AWS_PROFILE=own", "AWS_CONFIG_FILE="+m.file("daemon-config", "[profile own]\nregion = us-east-1")).
		loam("daemon", "--detach", "--policy", m.file("policy.toml", d.route("/lent", "credentials = 'daemon'")+"[sandbox]\ns3_sources = ['"+d.source+"']"))
	bare := m.withoutCredentials()
	wantEqual(t, "with the daemon's", bare.inside("lent", `cat /lent/hello.txt`), "hello\n")
	wantMention(t, m.refuses(exitRefused, "create", "greedy", "--manifest", m.file("greedy.toml", d.route("/data", "credentials = 'daemon'"))), "only the policy")
	other := strings.Replace(d.route("/data"), d.source, strings.TrimSuffix(d.source, "/")+"x", 1)
	wantMention(t, m.refuses(exitRefused, "create", "greedy", "--manifest", m.file("greedy.toml", other)), "s3_sources")

	bare.loam("create", "demo", "--manifest", m.file("manifest.toml", d.route("/data")))
	wantEqual(t, "with keys", m.inside("demo", `cat /data/hello.txt`), "hello\n")
	file := "AWS_SHARED_CREDENTIALS_FILE=" + m.file("credentials", fmt.Sprintf("[reader]\naws_access_key_id = %s\naws_secret_access_key = %s", s3test.AccessKey, s3test.SecretKey))
	wantEqual(t, "with a profile", bare.with(file, "AWS_PROFILE=reader").inside("demo", `cat /data/hello.txt`), "hello\n")
	wantMention(t, bare.with(file).refuses(exitRefused, "run", "demo", "--", "true"), `"/data"`, `profile "default"`)

	if d.server.Real {
		_, err := d.client.PutBucketPolicy(t.Context(), &s3.PutBucketPolicyInput{Bucket: aws.String(s3test.Bucket), Policy: aws.String(fmt.Sprintf(
			`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": ["arn:aws:s3:::%s", "arn:aws:s3:::%[1]s/%s"]}]}`,
			s3test.Bucket, *d.key("*")))})
		check(t, err)
	}
	public := bare.mount("public", "--manifest", m.file("public.toml", d.route("/data", "credentials = 'none'"))) + "/data/hello.txt"
	wantFile(t, public, "hello\n")
	if d.server.Real {
		_, err := d.client.DeleteBucketPolicy(t.Context(), &s3.DeleteBucketPolicyInput{Bucket: aws.String(s3test.Bucket)})
		check(t, err)
		_, err = os.ReadFile(public)
		wantError(t, "reading a cached file once the store has revoked it", err, unix.EACCES)
	}
}

func s3RequiredRouteFailsTheMount(t *testing.T, d *dataset) {
	m := d.start("")
	manifest := func(source string) string {
		return m.file("manifest.toml", strings.Replace(d.route("/data"), d.source, source, 1))
	}
	for _, source := range []string{d.source + "typo", "s3://no-such-bucket"} {
		wantMention(t, m.refuses(exitNotFound, "mount", "demo", m.path("mnt"), "--manifest", manifest(source)), `"/data"`, source)
	}
	wantEqual(t, "sandboxes left", ask[[]client.Entry](m, "list"), nil)
	m.inside("demo", `echo kept >file`, "--manifest", manifest(d.source))

	for fault, code := range map[s3test.Fault]int{s3test.Deny: exitRefused, s3test.Drop: exitUnreachable} {
		d.Inject(s3test.Always(fault))
		wantMention(t, m.refuses(code, "mount", "demo", m.path("mnt")), `"/data"`, d.source)
		wantEqual(t, "mounts left", m.mountPoints(), nil)
	}
	d.Inject(nil)
	wantEqual(t, "afterwards", m.inside("demo", `cat file /data/hello.txt`), "kept\nhello\n")
}

func s3OptionalRouteGivesErrors(t *testing.T, d *dataset) {
	m := d.start(d.route("/data", "optional = true"))
	data := m.path("mnt/demo/data")
	wantErrors := func(errno error) {
		t.Helper()
		_, err := os.ReadDir(data)
		wantError(t, "listing", err, errno)
		for _, name := range []string{"/hello.txt", "/missing"} {
			_, err = os.ReadFile(data + name)
			wantError(t, "reading "+name, err, errno)
		}
		wantMention(t, m.loam("status"), "/data of demo is unavailable")
	}
	wantMention(t, m.withoutCredentials().mounted("demo").Unavailable["/data"], "no credentials")
	wantErrors(unix.EACCES)

	wantEqual(t, "unavailable, given credentials", m.mounted("demo").Unavailable, nil)
	m.killWorker()
	wantFile(t, data+"/hello.txt", "hello\n")
	d.Inject(s3test.Always(s3test.Deny))
	wantErrors(unix.EACCES)
	warned := m.try("run", "demo", "--", "touch", "file")
	wantEqual(t, "the status of a run", warned.code, 0)
	wantMention(t, warned.stderr, "/data of demo is unavailable", "refused")
	m.loam("restore", ask[client.Taken](m, "snapshot", "demo").Ref)
	m.loam("unmount", "demo")

	d.Inject(s3test.Always(s3test.Drop))
	wantMention(t, m.loam("mount", "demo", m.path("mnt/demo")), "/data of demo is unavailable", "cannot be reached")
	wantErrors(unix.EIO)
	d.Inject(nil)
	m.eventually("the route recovers", func() bool { return unix.Access(data+"/hello.txt", unix.R_OK) == nil })
	wantEqual(t, "unavailable in the end", ask[client.Status](m, "status").Mounts[0].Unavailable, nil)

	d.remove("hello.txt")
	_, err := os.ReadDir(data)
	wantError(t, "listing a prefix that is gone", err, unix.EIO)
}

func s3OutlivesTheWorker(t *testing.T, d *dataset) {
	var names []string
	var uploads errgroup.Group
	uploads.SetLimit(8)
	for i := range scaled(1100, 100_000) {
		name := fmt.Sprintf("file-%06d", i)
		names = append(names, name)
		uploads.Go(func() error { return d.tryPut("many/"+name, name) })
	}
	check(t, uploads.Wait())
	content := noise(4, 12*mib)
	d.put("a/b/big", string(content))
	m := d.start(d.route("/data"))
	data := m.mount("demo") + "/data"
	d.Take()
	shell(t, data, `find many -size +1`)
	wantAtMost(t, "requests to list", d.Take().Lists, 2*len(names)/1000+2)

	dir, err := os.Open(data + "/many")
	check(t, err)
	defer dir.Close()
	file, err := os.Open(data + "/a/b/big")
	check(t, err)
	defer file.Close()
	var listed []string
	var read bytes.Buffer
	for _, replace := range []func(){m.killWorker, func() { m.loam("daemon", "restart") }} {
		some, err := dir.Readdirnames(300)
		check(t, err)
		listed = append(listed, some...)
		_, err = io.CopyN(&read, file, mib)
		check(t, err)
		// A listing that counted entries would now skip some.
		d.remove("many/" + some[0])
		d.remove("many/" + some[len(some)-1])
		// This makes the kernel forget the names that nobody uses.
		check(t, unix.Mount("", data, "", unix.MS_REMOUNT|unix.MS_RDONLY|unix.MS_NOSUID|unix.MS_NODEV, ""))
		replace()
	}
	rest, err := dir.Readdirnames(0)
	check(t, err)
	wantEqual(t, "the listing", append(listed, rest...), names)
	_, err = read.ReadFrom(file)
	check(t, err)
	wantEqual(t, "the file is whole", bytes.Equal(read.Bytes(), content), true)
}

func s3HangHoldsUpNothingElse(t *testing.T, d *dataset) {
	const readers = 40
	for i := range readers {
		d.put(fmt.Sprint(i), fmt.Sprint("content ", i))
	}
	m := d.start(d.route("/data"))
	dir := m.mount("demo")
	for round, replace := range []func(){m.killWorker, func() { m.loam("daemon", "restart") }} {
		var held atomic.Int64
		release := make(chan struct{})
		free := sync.OnceFunc(func() { close(release) })
		defer free()
		d.Inject(func(*http.Request) s3test.Fault {
			held.Add(1)
			<-release
			return s3test.Pass
		})
		var reads errgroup.Group
		for i := range readers {
			reads.Go(func() error {
				got, err := os.ReadFile(fmt.Sprint(dir, "/data/", i))
				if err == nil && string(got) != fmt.Sprint("content ", i) {
					err = fmt.Errorf("file %d holds %q", i, got)
				}
				return err
			})
		}
		m.eventually("every read waits for the bucket", func() bool { return held.Load() >= readers })
		// Had any of this waited for the reads, they would have run out of patience and failed.
		writeFile(t, dir+"/workspace/file", fmt.Sprint(round))
		m.loam("snapshot", "demo")
		replace()
		wantFile(t, dir+"/workspace/file", fmt.Sprint(round))
		free()
		check(t, reads.Wait())
	}

	d.Inject(s3test.Always(s3test.Hang))
	d.Take()
	waiting := make(chan error, 1)
	go func() { waiting <- unix.Access(dir+"/data/other", unix.R_OK) }()
	m.eventually("the lookup waits for the bucket", func() bool { return d.Take().Lists > 0 })
	m.loam("unmount", "demo")
	select {
	case err := <-waiting:
		wantError(t, "the lookup", err, unix.ECONNABORTED, unix.ENOTCONN)
	case <-time.After(time.Minute):
		t.Error("the unmount left a lookup waiting")
	}
}

func s3InContainers(t *testing.T, d *dataset) {
	e := startPodman(t)
	e.env = append(e.env, d.Env()...)
	flags := []string{"--owner", containerOwner, "--manifest", e.file("manifest.toml", d.route("/data"))}
	const script = `ls /data; cat /data/hello.txt; env | grep AWS_ || true; touch /data/new 2>&1 | grep -o Read-only`
	wantEqual(t, "under run", e.inside("demo", script, append(flags, "--image", containerImage, "--runtime", e.name)...), "hello.txt\nhello\nRead-only\n")

	id := e.do(slices.Concat([]string{"run", "--detach"}, containerUnprivileged, []string{containerImage, "sleep", "1000"})...)
	e.loam("attach", "demo", "--pid", e.do("inspect", "--format", "{{.State.Pid}}", id))
	e.killWorker()
	wantEqual(t, "under attach", e.do("exec", id, "sh", "-c", script), "hello.txt\nhello\nRead-only")
}

func s3WithoutRoot(t *testing.T, d *dataset) {
	u := newOrdinaryUser(t, "666")
	u.file("user/manifest.toml", d.route("/data"))
	wantEqual(t, "what the user read", u.do(`export "$@"
		loam mount demo mnt --manifest manifest.toml >/dev/null; ls mnt/data/
		loam daemon restart >/dev/null
		loam run demo -- cat /data/hello.txt
		loam unmount demo >/dev/null`, d.Env()...), "hello.txt\nhello\n")
	u.wantNothingLeft()
}
