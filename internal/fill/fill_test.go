package fill

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newVolume(t *testing.T) *store.Volume {
	return store.New(blobtest.New(t).Blobs).View(store.State{})
}

func shell(t *testing.T, dir, script string) []byte {
	command := exec.CommandContext(t.Context(), "sh", "-ec", script)
	command.Dir, command.Stderr = dir, os.Stderr
	out, err := command.Output()
	must(t, err)
	return out
}

func read(t *testing.T, v *store.Volume, path string) (store.Attr, string) {
	t.Helper()
	a, err := v.Resolve(path, true)
	must(t, err)
	data, err := io.ReadAll(v.Reader(a))
	must(t, err)
	return a, string(data)
}

func TestEverySourceKeepsEveryFileType(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, `mkdir sub; echo hello >sub/file; chmod 751 sub/file; ln sub/file hard; ln -s sub/file soft
		mkfifo fifo; truncate -s 4M sparse; touch -d @1000000000 sub`)
	v := newVolume(t)
	must(t, Host(v, "host", dir))
	for name, script := range map[string]string{"gnu": "tar -cS .", "posix": "tar -czS --format=posix .", "zstd": "tar -cS . | zstd"} {
		must(t, Tar(v, name, bytes.NewReader(shell(t, dir, script))))
	}
	for _, top := range []string{"host", "gnu", "posix", "zstd"} {
		file, text := read(t, v, top+"/soft")
		sparse, _ := read(t, v, top+"/sparse")
		sub, _ := v.Resolve(top+"/sub", false)
		fifo, _ := v.Resolve(top+"/fifo", false)
		if text != "hello\n" || file.Links != 2 || file.Mode&0o777 != 0o751 || file.UID != store.Owner ||
			sparse.Size != 4<<20 || sparse.Allocated != 0 || sub.Mtime.Sec != 1e9 || fifo.Type() != syscall.S_IFIFO {
			t.Errorf("%s: got %q %+v %+v %+v %+v", top, text, file, sparse, sub, fifo)
		}
	}
}

func tarOf(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, header := range headers {
		must(t, writer.WriteHeader(&header))
		_, err := writer.Write(make([]byte, header.Size))
		must(t, err)
	}
	must(t, writer.Close())
	return out.Bytes()
}

func TestBadArchivesAreRefusedByName(t *testing.T) {
	whole, v := tarOf(t, tar.Header{Name: "one", Size: 512}, tar.Header{Name: "two", Size: 512}), newVolume(t)
	for want, content := range map[string][]byte{
		`"../up"`:       tarOf(t, tar.Header{Name: "../up"}),
		`"/etc/passwd"`: tarOf(t, tar.Header{Name: "/etc/passwd"}),
		`"link/inside"`: tarOf(t, tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: "/etc"}, tar.Header{Name: "link/inside"}),
		`"../other"`:    tarOf(t, tar.Header{Name: "hard", Typeflag: tar.TypeLink, Linkname: "../other"}),
		"not a whole":   whole[:700],
		"whole tar":     whole[:1024],
		"tar archive":   []byte("plain text"),
	} {
		if err := Tar(v, "top", bytes.NewReader(content)); !errors.Is(err, fault.Usage) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %s", err, want)
		}
	}
}

func TestGitChecksOutARefAndNeverTakesOneAsAnOption(t *testing.T) {
	dir, v := t.TempDir(), newVolume(t)
	shell(t, dir, `git init -q; commit() { echo $1 >file; git add file; git -c user.name=test -c user.email=test@example.invalid commit -qm $1; }
		commit old; git tag v1; commit new`)
	must(t, Git(t.Context(), v, "repo", dir, "v1"))
	if _, text := read(t, v, "repo/file"); text != "old\n" {
		t.Fatalf("got %q", text)
	}
	marker := filepath.Join(dir, "ran")
	for _, source := range [][2]string{{"--upload-pack=touch " + marker, ""}, {dir, "--orphan=x"}, {dir, "no-such-ref"}} {
		if err := Git(t.Context(), v, "other", source[0], source[1]); err == nil {
			t.Errorf("%q was accepted", source)
		}
	}
	if _, err := os.Stat(marker); err == nil {
		t.Fatal("a URL ran a command")
	}
}

func TestCredentialsAreNotKept(t *testing.T) {
	for remote, want := range map[string]string{
		"https://token@example.invalid/a.git":    "https://example.invalid/a.git",
		"ssh://git:secret@example.invalid/a.git": "ssh://git@example.invalid/a.git",
		"git@example.invalid:a.git":              "git@example.invalid:a.git",
	} {
		if got := withoutCredentials(remote); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
