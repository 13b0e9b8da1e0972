package integration

import (
	"fmt"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/s3test"
)

func TestAnExistingHomeIsGivenARemoteAndRemembersIt(t *testing.T) {
	f := newFleet(t)
	a, _ := f.newHost()
	a.start()
	writeFile(t, a.mount("demo")+"/outputs/report", "from before")
	a.loam("turn", "demo")
	for _, args := range [][]string{{"sync"}, {"snapshot", "demo", "--wait", "remote"}} {
		wantMention(t, a.refuses(exitUsage, args...), "no remote")
	}
	a.stop()
	a.loam(append([]string{"daemon", "--detach", "--cache-size", "64MiB"}, f.flags()...)...)
	a.loam("daemon", "stop")
	wantMention(t, a.refuses(exitUsage, "daemon", "--detach", "--remote", s3test.NewRemote()), f.url)
	a.loam("run", "demo", "--", "sh", "-c", `echo after > file; test ! -s "$0"`, f.keyFile)
	wantMention(t, a.refuses(exitRefused, "rm", "memories/default"), "remote")
	a.loam("gc", "--grace", "0s")
	a.loam("check", "--read-data", "--repair")

	b, _ := f.newHost()
	b.file("home/config.toml", fmt.Sprintf("remote = %q\nkey_file = %q\ncache_size = '1GiB'\n", f.url+"/", f.keyFile))
	wantFile(t, b.workspace("demo")+"/file", "after\n")
	wantEqual(t, "the artifact", b.loam("artifact", "get", "demo", "report"), "from before")
}

func TestABadRemoteIsNamedAtStart(t *testing.T) {
	f := newFleet(t)
	first, _ := f.startHost()
	first.loam("create", "demo")
	m, proxy := f.newHost()
	bucketAt := func(url string) objects.Store {
		bucket, err := f.server.Open(url, 0)
		check(t, err)
		return bucket
	}
	holding := func(name, content string) string {
		url := s3test.NewRemote()
		check(t, bucketAt(url).Create(m.ctx, name, []byte(content)))
		return url
	}
	newKey, foreign := m.path("new.key"), holding("photos/cat.jpg", "meow")
	refused := func(code int, url, keyFile string, mentions ...string) {
		t.Helper()
		wantMention(t, m.refuses(code, "daemon", "--detach", "--remote", url, "--key-file", keyFile), mentions...)
		wantAbsent(t, newKey)
	}
	wantMention(t, m.refuses(exitUsage, "daemon", "--detach", "--remote", f.url), "--key-file")
	refused(exitUsage, "bucket/prefix", newKey, "s3://BUCKET/PREFIX")
	refused(exitNotFound, "s3://no-such-bucket/prefix", newKey, "no-such-bucket", "does not exist")
	refused(exitUsage, f.url, newKey, newKey, "does not exist")
	refused(exitRefused, f.url, m.file("wrong.key", strings.Repeat("0", 64)), "wrong.key", f.url)
	refused(exitConflict, foreign, newKey, "photos/cat.jpg")
	refused(exitConflict, holding("loam-format", "something else"), newKey, "something other")
	refused(exitFailed, holding("loam-format", "\x02loamrmt"), newKey, "version 2", "upgrade")
	proxy.Inject(s3test.Always(s3test.IgnoreCondition))
	refused(exitFailed, s3test.NewRemote(), newKey, "conditional writes")
	proxy.Inject(nil)
	if env := m.env; f.server.Real {
		m.env = append(env[:len(env):len(env)], "AWS_SECRET_ACCESS_KEY=wrong")
		refused(exitRefused, f.url, f.keyFile, "credentials")
		m.env = env
	}
	left, err := bucketAt(foreign).List(m.ctx, "", "", 10)
	check(t, err)
	wantEqual(t, "objects under the foreign prefix", len(left), 1)

	m.start(f.flags()...)
	wantMention(t, m.loam("list"), "demo")
	m.stop()
	refused(exitRefused, f.url, m.path("wrong.key"), "wrong.key")
}
