package integration

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/loamfs/loam/client"
)

// leakedToken is assembled here, so that no file of the project looks like it holds one.
func leakedToken() string { return "gh" + "p_" + fmt.Sprintf("%x", noise(7, 9)) + "QzXwVuTsRpNmLkJhGy" }

func sha256Of(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func TestSixtyFourRacingPromotionsGetVersionsOneToSixtyFour(t *testing.T) {
	m := startMachine(t)
	dir := m.workspace("demo")
	content := func(racer int) string { return string(noise(racer, 1000*(racer+1))) }
	var racing sync.WaitGroup
	promoted, failures, start := make([]client.Artifact, 64), make([]error, 64), make(chan struct{})
	for racer := range promoted {
		writeFile(t, fmt.Sprint(dir, "/", racer), content(racer))
		racing.Go(func() {
			<-start
			promoted[racer], failures[racer] = m.api().Promote(m.ctx, client.PromoteRequest{Sandbox: "demo", Path: fmt.Sprint(racer), Name: "report"})
		})
	}
	close(start)
	racing.Wait()
	versions := ask[[]client.Artifact](m, "artifact", "versions", "demo", "report")
	wantEqual(t, "versions", len(versions), 64)
	for racer, a := range promoted {
		check(t, failures[racer])
		wantEqual(t, "the listed version", versions[a.Version-1], a)
		if got := m.loam("artifact", "get", "demo", "report", "--version", fmt.Sprint(a.Version)); got != content(racer) || a.SHA256 != sha256Of(got) {
			t.Errorf("version %d does not have the bytes of its promotion", a.Version)
		}
	}
}

func TestAFileBeingRewrittenIsPromotedWithTheBytesOfItsHash(t *testing.T) {
	m := startMachine(t)
	file, err := os.Create(m.mount("demo") + "/outputs/busy")
	check(t, err)
	defer file.Close()
	var stop atomic.Bool
	var writing sync.WaitGroup
	defer writing.Wait()
	defer stop.Store(true)
	writing.Go(func() {
		for i := 0; !stop.Load(); i++ {
			if _, err := file.WriteAt(noise(i, 50_000), int64(i%20)*50_000); err != nil {
				t.Error(err)
				return
			}
		}
	})
	hashes := map[string]bool{}
	for range scaled(6, 100) {
		a := ask[client.Artifact](m, "promote", "demo", "/outputs/busy")
		hashes[a.SHA256] = true
		wantEqual(t, "hash of the artifact", sha256Of(m.loam("artifact", "get", a.ID)), a.SHA256)
		wantEqual(t, "hash of the file in the producing snapshot", sha256Of(m.loam("cat", "demo@"+a.Snapshot+":/outputs/busy")), a.SHA256)
	}
	if len(hashes) < 2 {
		t.Error("the file was not being rewritten")
	}
}

func TestABundleVerifiesWithNoStoreAndNoChangedByte(t *testing.T) {
	m := startMachine(t)
	writeFile(t, m.mount("demo")+"/outputs/report.txt", "the sum is 3\n")
	m.loam("promote", "demo", "/outputs/report.txt")
	bundle, key := m.path("bundle"), m.file("key.pem", m.loam("key", "export"))
	foreign := m.file("foreign.pem", m.loam("key", "export", "--tenant", "other"))
	m.loam("artifact", "get", "demo", "report.txt", "--bundle", "-o", bundle)
	m.crash()
	m.start()
	wantEqual(t, "the key after a restart", m.loam("key", "export"), readFile(t, key))
	m.stop()
	check(t, os.RemoveAll(m.home))

	m.loam("verify", bundle, "--public-key", m.file("windows.pem", "\ufeff"+strings.ReplaceAll(readFile(t, key), "\n", "\r\n")))
	whole := []byte(readFile(t, bundle))
	for reason, at := range map[string]int{"not the one that was signed": bytes.Index(whole, []byte("sum is")), "signature": bytes.Index(whole, []byte(`"payload":"`)) + 200} {
		changed := bytes.Clone(whole)
		changed[at] ^= 1
		wantMention(t, m.refuses(exitDamaged, "verify", m.file("changed", string(changed)), "--public-key", key), reason)
	}
	m.refuses(exitDamaged, "verify", bundle, "--public-key", foreign)
	m.refuses(exitUsage, "verify", bundle, "--public-key", bundle)
	m.refuses(exitUsage, "verify", bundle)
	m.refuses(exitNotFound, "verify", m.path("absent"), "--public-key", key)
	wantAbsent(t, m.home)
}

func TestPromotionRefusesWithItsReasonAndChangesNothing(t *testing.T) {
	m := newMachine(t)
	validator := m.file("validator", "#!/bin/sh\ncase $LOAM_ARTIFACT_NAME in slow*) exec sleep 60;; esac\nif grep -q DRAFT; then echo \"$LOAM_ARTIFACT_NAME is a draft\"; exit 1; fi\n")
	check(t, os.Chmod(validator, 0o755))
	m.start("--policy", m.file("policy.toml", fmt.Sprintf(`
		[promote]
		max_size = "1MiB"
		types = ["text/*"]
		validator = [%q]
		validator_timeout = "2s"
		[[route]]
		path = "/workspace"
		exclude = [".env"]`, validator)))
	dir := m.mount("demo")
	shell(t, dir+"/workspace", `
		echo fine | tee fine.txt slow.txt .env ../outputs/other.txt >/dev/null; echo DRAFT >draft.txt; echo "token = $1" >leak.txt
		truncate -s 2M big.txt; head -c 5000 /bin/sh >program.txt; echo '{}' >data.json
		mkfifo pipe; ln -s /etc/passwd host; ln -s ../outputs/other.txt across
		mkdir with-pipe with-link with-chain with-leak; mkfifo with-pipe/p; ln -s ../fine.txt with-link/l; cp leak.txt with-leak
		ln -s . with-chain/here; ln -s here/../fine.txt with-chain/l`, leakedToken())
	check(t, syscall.Mknod(dir+"/workspace/device", syscall.S_IFCHR|0o644, 0x103))
	for file, reason := range map[string]string{
		"host": "symbolic link", "across": "out of its volume", "pipe": "FIFO", "device": "device", ".env": "excludes", "leak.txt": "secret",
		"big.txt": "larger", "data.json": "application/json", "program.txt": "application/x-", "draft.txt": "draft.txt is a draft", "slow.txt": "did not finish",
		"with-pipe": "FIFO", "with-link": "leads out", "with-chain": "leads out", "with-leak": "with-leak/leak.txt", "/scratch": "does not store",
	} {
		message := m.refuses(exitRefused, "promote", "demo", file)
		if wantMention(t, message, reason); strings.Contains(message, leakedToken()) {
			t.Errorf("the refusal shows the secret: %s", message)
		}
	}
	m.refuses(exitNotFound, "promote", "demo", "absent.txt")
	m.refuses(exitNotFound, "promote", "demo", "fine.txt", "--input", "/workspace/absent")
	wantMention(t, m.refuses(exitNotFound, "promote", "demo", "fine.txt", "--input", "fine.txt"), "absolute path")
	for _, flags := range [][]string{
		{"--name", strings.Repeat("n", 1025)}, {"--name", "a\r\nb"}, {"--name", "\xff"}, {"--name", "user:"}, {"--name", "user:a", "--scope", "tenant"}, {"--scope", "world"},
		{"--type", "text"}, {"--type", "text/plain\r\nX: y"}, {"--meta", "k=" + strings.Repeat("v", 1025)}, {"--meta", "k"}, {"--model", "a\nb"},
	} {
		m.refuses(exitUsage, append([]string{"promote", "demo", "fine.txt"}, flags...)...)
	}
	wantEqual(t, "artifacts", ask[[]client.Artifact](m, "artifact", "list", "demo"), nil)
	wantEqual(t, "snapshots", ask[[]client.Snapshot](m, "log", "demo"), nil)

	m.loam("promote", "demo", "fine.txt")
	check(t, os.Remove(validator))
	wantMention(t, m.refuses(exitRefused, "promote", "demo", "fine.txt"), "cannot be started")
}

func TestADirectoryIsOneArtifactThatSharesItsChunks(t *testing.T) {
	m := startWithPolicy(t, "[[route]]\npath = \"/outputs\"\nexclude = [\".env\"]\n")
	site := m.mount("demo") + "/outputs/site"
	writeFile(t, site+"/assets/video.bin", string(noise(1, 8*mib+3)))
	writeFile(t, site+"/"+strings.Repeat("é", 100)+"\xff", "odd")
	shell(t, site, `echo hi >index.html; echo x >.env; touch empty; mkdir none; echo : >run; chmod +x run; ln -s assets/video.bin link; truncate -s 1M sparse`)
	m.loam("snapshot", "demo")
	before := ask[client.Status](m, "status").StoredBytes
	a := ask[client.Artifact](m, "promote", "demo", "/outputs/site", "--input", "/outputs/site")
	m.loam("promote", "demo", "/outputs/site/assets/video.bin")
	if grown := ask[client.Status](m, "status").StoredBytes - before; grown > 2*mib {
		t.Errorf("two promotions of 8 MiB stored %d bytes", grown)
	}
	m.loam("artifact", "get", "demo", "site", "-o", m.path("site.tar"))
	wantEqual(t, "hash of the tar file", sha256Of(readFile(t, m.path("site.tar"))), a.SHA256)
	detail := ask[client.ArtifactDetail](m, "artifact", "show", a.ID)
	wantEqual(t, "hash of the directory as an input", detail.Provenance.Observed.Inputs[0].SHA256, a.SHA256)
	wantEqual(t, "files in the manifest", len(detail.Files), 6)
	for _, file := range detail.Files {
		if file.RawPath != nil {
			file.Path = string(file.RawPath)
		}
		wantEqual(t, "hash of "+file.Path, file.SHA256, sha256Of(readFile(t, site+"/"+file.Path)))
	}

	manifest := m.file("manifest.toml", fmt.Sprintf(`
		[[entry]]
		path = "/workspace/site"
		artifact = %q
		[[entry]]
		path = "/workspace/video"
		artifact = "demo/site/assets/video.bin"
		version = 1`, a.ID))
	next := m.workspace("next", "--manifest", manifest, "--user", "bob")
	shell(t, m.dir, `rm "$1/.env"; mkdir unpacked; tar -xf site.tar -C unpacked
		for copy in unpacked "$2/site"; do diff -r --no-dereference "$1" "$copy"; test -x "$copy/run"; done
		cmp "$1/link" "$2/video"; touch "$1/index.html"`, site, next)
	wantEqual(t, "hash of the same files at another time", ask[client.Artifact](m, "promote", "demo", "/outputs/site").SHA256, a.SHA256)
	m.refuses(exitNotFound, "create", "never", "--manifest", m.file("missing.toml", "[[entry]]\npath = \"/workspace/a\"\nartifact = \"demo/absent\"\n"))
}

func TestVersionsApprovalAndScopes(t *testing.T) {
	m := startMachine(t)
	for sandbox, user := range map[string]string{"demo": "alice", "sibling": "alice", "theirs": "bob"} {
		m.loam("create", sandbox, "--user", user)
	}
	save := func(sandbox, content string, flags ...string) client.Artifact {
		cmd := m.command(append([]string{"--json", "promote", sandbox, "-"}, flags...)...)
		cmd.Stdin = strings.NewReader(content)
		return decode[client.Artifact](t, succeed(t, cmd))
	}
	list := func(args ...string) []string {
		return versioned(ask[[]client.Artifact](m, append([]string{"artifact"}, args...)...))
	}
	for _, content := range []string{"one", "two", "three"} {
		save("demo", content, "--name", "report")
	}
	m.refuses(exitNotFound, "artifact", "get", "demo", "report", "--approved")
	m.loam("artifact", "approve", "demo", "report", "--version", "1")
	wantEqual(t, "the approved version", m.loam("artifact", "get", "demo", "report", "--approved"), "one")
	m.loam("artifact", "rm", "demo", "report", "--version", "3")
	wantEqual(t, "the newest that remains", m.loam("artifact", "get", "demo", "report"), "two")
	fourth := save("demo", "four", "--name", "report")
	wantEqual(t, "versions", list("versions", fourth.ID), []string{"report@1", "report@2", "report@4"})
	m.loam("artifact", "rm", "demo", "report")
	m.refuses(exitNotFound, "artifact", "get", fourth.ID)
	last := save("demo", "", "--name", "report")

	save("demo", "mine", "--name", "profile", "--scope", "user")
	save("sibling", "newer", "--name", "user:profile")
	shared := save("demo", "for all", "--name", "logo", "--scope", "tenant")
	m.loam("fork", "demo", "fork")
	wantEqual(t, "what a fork sees", list("list", "fork"), []string{"tenant:logo@1", "user:profile@2"})
	wantEqual(t, "what another user's sandbox sees", list("list", "theirs"), []string{"tenant:logo@1"})
	wantEqual(t, "the tenant's artifact", m.loam("artifact", "get", "theirs", "tenant:logo"), "for all")
	if producer := ask[client.ArtifactDetail](m, "artifact", "show", shared.ID).Provenance.Observed.Producer; producer.User != "" || shared.User != "alice" {
		t.Errorf("a tenant's artifact must be told with its user, and stored without: %+v, %+v", shared, producer)
	}
	m.refuses(exitNotFound, "artifact", "get", shared.ID, "--tenant", "other")

	m.loam("rm", "demo")
	wantEqual(t, "the user's artifacts", list("list", "--user", "alice"), []string{"report@5", "user:profile@2"})
	m.refuses(exitConflict, "create", "demo")
	m.loam("artifact", "rm", last.ID)
	m.loam("create", "demo", "--user", "bob")
	wantEqual(t, "the first version of a new sandbox", save("demo", "", "--name", "report").Version, 1)
	wantEqual(t, "the user's artifact after its sandbox", m.loam("artifact", "get", "sibling", "user:profile", "--version", "1"), "mine")
}

func TestRangesAndHeadersOverHTTP(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	const name = `a "b"; é\.txt`
	content := noise(3, 3*mib)
	a, err := m.api().SaveArtifact(m.ctx, client.SaveRequest{Sandbox: "demo", Name: name, Type: "video/mp4", Content: bytes.NewReader(content)})
	check(t, err)
	asJSON := ask[struct {
		Size   int
		Base64 []byte
	}](m, "artifact", "get", a.ID)
	wantEqual(t, "size and bytes as JSON", []any{asJSON.Size, bytes.Equal(asJSON.Base64, content)}, []any{len(content), true})
	for _, c := range []struct {
		ranges, ifRange string
		status          int
		want            []byte
	}{
		{"", "", http.StatusOK, content},
		{"bytes=1000000-2200000", "", http.StatusPartialContent, content[1000000:2200001]},
		{"bytes=-5", `"` + a.ID + `"`, http.StatusPartialContent, content[len(content)-5:]},
		{"bytes=5-", `"another"`, http.StatusOK, content},
		{"bytes=99999999-", "", http.StatusRequestedRangeNotSatisfiable, nil},
	} {
		req, err := http.NewRequestWithContext(m.ctx, http.MethodGet, "http://loam/v1/artifacts/content?sandbox=demo&name="+url.QueryEscape(name), nil)
		check(t, err)
		req.Header = http.Header{"Range": {c.ranges}, "If-Range": {c.ifRange}}
		resp, err := m.transport().RoundTrip(req)
		check(t, err)
		got, err := io.ReadAll(resp.Body)
		check(t, err)
		check(t, resp.Body.Close())
		wantEqual(t, "status for "+c.ranges, resp.StatusCode, c.status)
		if c.want != nil {
			_, disposition, err := mime.ParseMediaType(resp.Header.Get("Content-Disposition"))
			check(t, err)
			wantEqual(t, "bytes, name and type for "+c.ranges, []any{bytes.Equal(got, c.want), disposition["filename"], resp.Header.Get("Content-Type")}, []any{true, name, "video/mp4"})
		}
	}
}

func TestAPinnedSnapshotLivesAsLongAsItsArtifact(t *testing.T) {
	m := startWithPolicy(t, "[promote]\npin_snapshot = true\n[socket]\nmax_snapshots = 2\n")
	dir := m.mount("demo")
	writeFile(t, dir+"/outputs/report", "pinned")
	inside := []string{"--socket", dir + "/.loam/control.sock"}
	a := ask[client.Artifact](m, append(inside, "promote", "self", "/outputs/report")...)
	m.refuses(exitRefused, append(inside, "promote", "self", "/outputs/report", "--scope", "tenant")...)
	shared := ask[client.Artifact](m, "promote", "demo", "/outputs/report", "--scope", "tenant")
	for range 3 {
		m.loam(append(inside, "snapshot", "self")...)
	}
	m.loam("unmount", "demo")
	m.loam("gc", "--grace", "0s")
	wantMention(t, m.refuses(exitRefused, "rm", "demo@"+a.Snapshot), "pins")
	wantMention(t, m.refuses(exitRefused, "rm", "demo", "--artifacts"), shared.ID)
	wantEqual(t, "the pinned file", m.loam("cat", "demo@"+a.Snapshot+":/outputs/report"), "pinned")
	m.loam("artifact", "rm", shared.ID)
	wantMention(t, m.refuses(exitRefused, "rm", "demo"), a.ID)
	wantEqual(t, "versions removed", ask[client.Removed](m, "rm", "demo", "--artifacts").Artifacts, 1)
}

func TestInsideARelativePathStartsAtTheWorkingDirectory(t *testing.T) {
	m := startMachine(t)
	printed := m.loam("run", "demo", "--", "sh", "-ec", `
		loam=${LOAM_SOCKET%/*}/loam
		echo notes >report; cd /outputs; echo final >report
		$loam promote self report >&2; $loam artifact get self report
		echo spoilt | tee report /workspace/report >&2
		$loam restore self@latest --path report >&2; cat report /workspace/report`)
	wantEqual(t, "what was promoted, restored and left", printed, "final\nfinal\nspoilt\n")
}
