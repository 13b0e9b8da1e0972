package integration

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
)

// plantPortableTree makes a tree of all that a transfer keeps, and returns its directory.
func (m *machine) plantPortableTree(name string) string {
	m.t.Helper()
	dir := m.path(name)
	plantEveryFileType(m.t, dir)
	shell(m.t, dir, `
		rm owned
		long=$(printf 'n%.0s' {1..200})
		mkdir "$long" && echo long >"$long/$long"$'\xff' && ln -s "$long/$long"$'\xff' far
		echo escape >$'\e[2J\a' && ln -- $'\e[2J\a' $'-\xfe'
		ln fifo fifo-too
		echo head >holes && truncate -s 9M holes && echo middle >>holes && truncate -s 20M holes
		touch -d '1960-01-02 03:04:05' old && touch -d '2400-01-01 00:00:00.5' future`)
	check(m.t, unix.Setxattr(dir+"/large", "user.a=b %41\xff", []byte("two\nlines"), 0))
	check(m.t, unix.Setxattr(dir+"/large", "user.empty", nil, 0))
	return dir
}

func wantHoles(t *testing.T, dir string) {
	t.Helper()
	for _, name := range []string{"sparse", "holes"} {
		if stored := lstat(t, dir+"/"+name).Blocks * 512; stored > 64*kib {
			t.Errorf("%s/%s takes %d bytes, so its holes were filled", dir, name, stored)
		}
	}
}

// tarOf makes an archive whose files are full of zeros.
func tarOf(t *testing.T, headers ...tar.Header) string {
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, header := range headers {
		header.Mode = 0o755
		check(t, writer.WriteHeader(&header))
		_, err := writer.Write(make([]byte, header.Size))
		check(t, err)
	}
	check(t, writer.Close())
	return out.String()
}

// script runs a bash script in the machine's directory, where "loam" is the binary under test.
func (m *machine) script(script string, args ...string) string {
	m.t.Helper()
	cmd := shellCommand(m.ctx, m.dir, `loam() { "$LOAM" "$@"; }`+"\n"+script, args...)
	cmd.Env = append([]string{"LOAM=" + loamBinary}, m.env...)
	return succeed(m.t, cmd)
}

func TestImportAndExportKeepEverything(t *testing.T) {
	m := startMachine(t)
	source := m.plantPortableTree("source")
	want := survey(t, source, withTimes)
	m.loam("create", "cold", "--user", "auth0|ada")
	m.loam("drive", "create", "data")
	mounted := m.workspace("hot")
	for i, target := range []string{"cold:/workspace", "hot:new/dir", "drive/data:/", "memories/auth0|ada:/tree"} {
		wantEqual(t, "entries", ask[client.Imported](m, "import", source, target).Entries, len(want)+1)
		out := m.path(fmt.Sprint("out", i))
		m.loam("export", target, out)
		wantEqual(t, "the export of "+target, survey(t, out, withTimes), want)
		wantHoles(t, out)
	}
	wantEqual(t, "the live mount", survey(t, mounted+"/new/dir", withTimes), want)
	wantHoles(t, mounted+"/new/dir")

	delete(want, "socket") // tar has no such type
	for name, magic := range map[string]string{"a.tar": "", "b.tgz": "\x1f\x8b", "c.tar.zst": "\x28\xb5\x2f\xfd"} {
		m.loam("export", "cold:/workspace", m.path(name))
		if !strings.HasPrefix(readFile(t, m.path(name)), magic) {
			t.Errorf("%s is not compressed as its name says", name)
		}
		m.script(`loam import - "hot:$1" <"$1"; mkdir "gnu-$1"; tar -C "gnu-$1" --xattrs -xpf "$1"`, name)
		for _, dir := range []string{mounted + "/" + name, m.path("gnu-" + name)} {
			wantEqual(t, dir, survey(t, dir, withTimes), want)
			wantHoles(t, dir)
		}
	}
	m.script(`loam export cold:/workspace - --format gzip >piped; mkdir bsd python
		bsdtar -C bsd -xpf piped
		python3 -W ignore -c 'import tarfile; t = tarfile.open("piped"); t.extraction_filter = lambda m, _: m; t.extractall("python")'
		for copy in bsd python; do diff -r --no-dereference -x 'fifo*' -x socket -x null -x loop source $copy; done`)
}

func TestImportReadsTheArchivesOfOtherTools(t *testing.T) {
	m := startMachine(t)
	workspace, source := m.workspace("demo"), m.plantPortableTree("source")
	check(t, os.Remove(source+"/socket"))
	python := `python3 -c 'import sys, tarfile; t = tarfile.open(fileobj=sys.stdout.buffer, mode="w|%s", format=tarfile.%s); t.add("."); t.close()'`
	// What a tool leaves out of an archive cannot arrive, so each import is compared with what GNU tar unpacks.
	for name, tool := range map[string]string{
		"gnu":             "tar -cS .",
		"gnu-incremental": "tar -cS -g ../state -V label .",
		"gnu-pax":         "tar -czS --format=pax --xattrs .",
		"gnu-sparse-0.0":  "tar -cS --format=pax --sparse-version=0.0 . | zstd",
		"gnu-sparse-0.1":  "tar -cS --format=pax --sparse-version=0.1 . | pzstd -q",
		"gnu-two-members": "tar -cS . >../whole; head -c 9999 ../whole | gzip; tail -c +10000 ../whole | gzip",
		"bsd":             "bsdtar -cf - --no-xattrs .",
		"bsd-gzip":        "bsdtar -czf - --no-xattrs .",
		"bsd-zstd":        "bsdtar --zstd -cf - --no-xattrs .",
		"python-pax":      fmt.Sprintf(python, "", "PAX_FORMAT"),
		"python-gnu":      fmt.Sprintf(python, "", "GNU_FORMAT"),
		"git":             "export GIT_DIR=../repo GIT_WORK_TREE=.; git init -q; git add deep first relative far caf* nnn*; git commit -qm all; git archive --format=tgz HEAD",
	} {
		m.script(`(cd source; `+tool+`) | tee "$1.tar" | loam import - "demo:$1"
			mkdir "$1"; zstdcat -f "$1.tar" 2>/dev/null >plain || true
			tar -C "$1" --xattrs --delay-directory-restore -xpf plain`, name)
		got, want := survey(t, workspace+"/"+name, withTimes), survey(t, m.path(name), withTimes)
		if wantEqual(t, name, got, want); len(got) < 10 {
			t.Errorf("%s: only %d entries", name, len(got))
		}
		if strings.HasPrefix(name, "gnu") || strings.HasPrefix(name, "bsd") {
			wantHoles(t, workspace+"/"+name)
		}
	}
	// GNU tar misreads how bsdtar escapes the name of an attribute.
	m.script(`bsdtar -C source -cf - large | loam import - demo:attributes`)
	wantEqual(t, "bsdtar's attributes", xattrsOf(t, workspace+"/attributes/large"), xattrsOf(t, source+"/large"))

	ofAMac := tar.Header{Name: "file", PAXRecords: map[string]string{"LIBARCHIVE.xattr.com.apple.provenance": "AQI", "SCHILY.xattr.com.apple.provenance": "\x01\x02"}}
	m.loam("import", m.file("mac.tar", tarOf(t, ofAMac)), "demo:mac")
	size, err := unix.Listxattr(workspace+"/mac/file", nil)
	check(t, err)
	wantEqual(t, "bytes of attributes that Linux cannot read", size, 0)
}

func TestImportAgainStoresOnlyWhatChanged(t *testing.T) {
	m := startMachine(t)
	workspace, source := m.workspace("demo"), m.plantPortableTree("source")
	large := string(noise(2, 24*mib))
	writeFile(t, source+"/model", large)
	m.loam("import", source, "demo:/workspace")
	before, held := storedBytes(m), lstat(t, workspace+"/large").Ino

	wantEqual(t, "entries changed by a repeat", ask[client.Imported](m, "import", source, "demo:/workspace").Changed, 0)
	wantAtMost(t, "bytes stored by a repeat", storedBytes(m)-before, 64*kib)

	writeFile(t, source+"/model", large[:5*mib]+"inserted"+large[5*mib:])
	shell(t, source, `chmod 600 nothing; truncate -s 3 deep/er/still/small; fallocate --punch-hole -l 4096 holes; rm deep/second; echo apart >deep/second`)
	writeFile(t, workspace+"/extra", "stays")
	was := survey(t, workspace, withTimes)
	again := ask[client.Imported](m, "import", source, "demo:/workspace")
	wantAtMost(t, "bytes stored after small edits", storedBytes(m)-before, 3*mib)
	wantEqual(t, "entries changed, with one directory", again.Changed, 6)
	wantEqual(t, "the inode of an unchanged file", lstat(t, workspace+"/large").Ino, held)
	want := survey(t, source, withTimes)
	want["extra"] = was["extra"]
	wantEqual(t, "the workspace", survey(t, workspace, withTimes), want)

	m.loam("restore", again.Undo)
	wantEqual(t, "the workspace after the undo", survey(t, workspace, withTimes), was)
}

func TestImportRefusesBadArchivesAndChangesNothing(t *testing.T) {
	m := startWithPolicy(t, `route = [{ path = "/workspace", quota = "8MiB", inodes = 50 }]`)
	dir := m.mount("demo")
	m.script(`cd "$1"; echo old >good; mkdir dir; ln -s "$2" out`, dir+"/workspace", m.path("outside"))
	check(t, os.Mkdir(m.path("outside"), 0o755))
	m.loam("snapshot", "demo", "v1")
	good := tar.Header{Name: "good", Size: 512}
	link := func(kind byte, name, target string) tar.Header {
		return tar.Header{Typeflag: kind, Name: name, Linkname: target}
	}
	var mistakes []mistake
	refused := func(code int, mention, content string) {
		file := m.file(fmt.Sprint("archive", len(mistakes)), content)
		mistakes = append(mistakes, mistakeOf(code, mention, "import", file, "demo:/workspace"))
	}
	refused(exitUsage, `"../outputs/up"`, tarOf(t, good, tar.Header{Name: "../outputs/up"}))
	refused(exitUsage, `"a/../../\x1b[2J"`, tarOf(t, good, tar.Header{Name: "a/../../\x1b[2J"}))
	refused(exitUsage, m.path("outside/absolute"), tarOf(t, good, tar.Header{Name: m.path("outside/absolute")}))
	refused(exitUsage, `"new/inside"`, tarOf(t, good, link(tar.TypeSymlink, "new", m.path("outside")), tar.Header{Name: "new/inside"}))
	refused(exitUsage, `"out/inside"`, tarOf(t, good, tar.Header{Name: "out/inside"}))
	refused(exitUsage, `"../outputs/file"`, tarOf(t, good, link(tar.TypeLink, "hard", "../outputs/file")))
	refused(exitUsage, `"hard"`, tarOf(t, good, link(tar.TypeLink, "hard", "out/file")))
	refused(exitUsage, "not a file before it", tarOf(t, good, link(tar.TypeLink, "hard", "missing")))
	refused(exitUsage, "name too long", tarOf(t, good, tar.Header{Name: strings.Repeat("n", 256)}))
	refused(exitUsage, "4095", tarOf(t, good, tar.Header{Name: strings.Repeat("d/", 2048) + "f"}))
	refused(exitConflict, `"dir"`, tarOf(t, good, tar.Header{Name: "dir"}))
	refused(exitUsage, "one at a time", tarOf(t, good)+tarOf(t, tar.Header{Name: "second"}))

	whole := tarOf(t, good, tar.Header{Name: "second", Size: 4096})
	for _, content := range []string{"", "some text\n", whole[:700], whole[:1024], whole[:3000], whole[:len(whole)-1024]} {
		refused(exitUsage, "not a whole tar", content)
	}
	m.file("whole", whole)
	m.file("bomb", tarOf(t, good, tar.Header{Name: "zeros", Size: 64 * mib}))
	for _, compress := range []string{"gzip", "zstd"} {
		packed := m.script(compress + " <whole")
		refused(exitUsage, "not a whole tar", packed[:len(packed)/2])
		refused(exitUsage, "not a whole tar", packed[:len(packed)-1])
		refused(exitRefused, "quota", m.script(compress+" <bomb"))
	}
	many := []tar.Header{good}
	for i := range 60 {
		many = append(many, tar.Header{Name: fmt.Sprint(i)})
	}
	refused(exitRefused, "quota", tarOf(t, many...))

	before := survey(t, dir+"/workspace", withTimes)
	m.refusesAll(append(mistakes,
		mistakeOf(exitRefused, "quota", "import", m.path("bomb"), "demo:/workspace"), // while most of it is unsent
		mistakeOf(exitNotFound, "nothing", "import", m.path("nothing"), "demo:/workspace"),
		mistakeOf(exitNotFound, "nobody", "import", m.path("bomb"), "nobody:/workspace"),
		mistakeOf(exitUsage, "REF:PATH", "import", m.path("whole"), "demo"),
		mistakeOf(exitUsage, "snapshot", "import", m.path("whole"), "demo@v1:/workspace"),
		mistakeOf(exitUsage, "no route", "import", m.path("whole"), "demo:/etc"),
		mistakeOf(exitUsage, "symbolic link", "import", m.path("whole"), "demo:/workspace/out"),
		mistakeOf(exitRefused, "scratch", "import", m.path("whole"), "demo:/scratch"),
	)...)
	wantEqual(t, "the workspace", survey(t, dir+"/workspace", withTimes), before)
	wantEqual(t, "files that got out", append(entryNames(t, m.path("outside")), entryNames(t, dir+"/outputs")...), nil)
}

func TestImportKeepsWhatIsWrittenWhileItArrives(t *testing.T) {
	m := startWithPolicy(t, `route = [{ path = "/workspace", exclude = [".env"] }]`)
	workspace := m.workspace("demo")
	writeFile(t, workspace+"/.env", "live")
	archive := tarOf(t, tar.Header{Name: "dir/first", Size: 8 * mib}, tar.Header{Name: "both", Size: 3}, tar.Header{Name: ".env", Size: 3},
		tar.Header{Typeflag: tar.TypeLink, Name: "linked", Linkname: "both"})
	body, send := io.Pipe()
	defer send.Close()
	var imported client.Imported
	done := make(chan error)
	go func() {
		var err error
		imported, err = m.api().Import(m.ctx, client.ImportRequest{Ref: "demo", Path: "/workspace", Archive: body})
		done <- err
	}()
	// No buffer on the way holds this much, so the daemon has begun.
	_, err := io.WriteString(send, archive[:7*mib])
	check(t, err)
	wantAbsent(t, workspace+"/dir")
	shell(t, workspace, `mkdir dir; echo mine | tee dir/meanwhile >both`)
	_, err = io.WriteString(send, archive[7*mib:])
	check(t, err)
	check(t, send.Close())
	check(t, <-done)

	wantEqual(t, "the directory", entryNames(t, workspace+"/dir"), []string{"first", "meanwhile"})
	wantFile(t, workspace+"/both", "\x00\x00\x00")
	wantEqual(t, "the hard link's inode", lstat(t, workspace+"/linked").Ino, lstat(t, workspace+"/both").Ino)
	wantEqual(t, "what the undo holds", m.loam("cat", imported.Undo+":both"), "mine\n")
	wantFile(t, workspace+"/.env", "live")
	wantEqual(t, "kept", imported.Kept, []string{"/workspace/.env"})
}
