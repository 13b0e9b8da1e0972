package integration

import (
	"archive/tar"
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/s3test"
)

// importDeepTree fills a sandbox with files under four levels of directories. It returns one in the middle.
func (m *machine) importDeepTree(sandbox string, files int) (name string, content []byte) {
	fanOut := int(math.Ceil(math.Pow(float64(files), 1.0/5)))
	nameOf := func(number int) (name string) {
		for range 5 {
			name, number = fmt.Sprint("/", number%fanOut, name), number/fanOut
		}
		return name[1:]
	}
	// Most are short enough to lie in the tree, which makes that large.
	contentOf := func(number int) []byte {
		if number%10 == 0 {
			return noise(number, 4000)
		}
		return noise(number, 200)
	}
	stream, out := io.Pipe()
	defer stream.Close()
	go func() {
		buffered := bufio.NewWriterSize(out, mib)
		archive, err := tar.NewWriter(buffered), error(nil)
		for number := 0; number < files && err == nil; number++ {
			content := contentOf(number)
			if err = archive.WriteHeader(&tar.Header{Name: nameOf(number), Mode: 0o644, Size: int64(len(content))}); err == nil {
				_, err = archive.Write(content)
			}
		}
		out.CloseWithError(errors.Join(err, archive.Close(), buffered.Flush()))
	}()
	m.mount(sandbox)
	importing := m.command("import", "-", sandbox+":/workspace")
	importing.Stdin = stream
	succeed(m.t, importing)
	m.loam("unmount", sandbox)
	wanted := files * 3 / 5
	return nameOf(wanted), contentOf(wanted)
}

// forgetReads leaves the next mounts nothing to prefetch.
func (f *fleet) forgetReads() {
	for _, list := range f.objects("reads/") {
		check(f.t, f.bucket().Delete(f.t.Context(), list.Name))
	}
}

func (f *fleet) bucket() objects.Store {
	bucket, err := f.server.Open(f.url, 0)
	check(f.t, err)
	return bucket
}

func (f *fleet) objects(prefix string) []objects.Object {
	listed, err := f.bucket().List(f.t.Context(), prefix, "", objects.MaxPage)
	check(f.t, err)
	return listed
}

// firstRead returns the traffic of an empty host that mounts a sandbox and reads one file.
func (f *fleet) firstRead(sandbox, name string, content []byte) s3test.Traffic {
	f.forgetReads()
	m, proxy := f.startHost()
	proxy.Delay(100 * time.Millisecond) // So that requests made at once overlap, even on a busy machine.
	proxy.Take()
	wantFile(f.t, m.workspace(sandbox)+"/"+name, string(content))
	traffic, status := proxy.Take(), ask[client.Status](m, "status")
	f.t.Logf("%s: %+v, of which %d bytes were prefetched", sandbox, traffic, status.RemoteBytesPrefetched)
	if status.RemoteBytesRead < int64(len(content)) || status.RemoteBytesRead > traffic.Downloaded {
		f.t.Errorf("the status counts %d bytes", status.RemoteBytesRead)
	}
	proxy.Delay(0)
	m.stop()
	return traffic
}

// wantFirstRead tries a few times, since on a busy machine requests that could overlap may not.
func (f *fleet) wantFirstRead(sandbox, name string, content []byte, roundTrips int) int {
	f.t.Helper()
	for attempt := 1; ; attempt++ {
		traffic := f.firstRead(sandbox, name, content)
		if traffic.Downloaded > 4*mib || traffic.InSeries > roundTrips && attempt == 4 {
			f.t.Fatalf("mounting and reading took %+v, want at most 4 MiB and %d in series", traffic, roundTrips)
		} else if traffic.InSeries <= roundTrips {
			return traffic.InSeries
		}
	}
}

func TestTheFirstReadCostsLittleAtAnySizeAndDepthOfHistory(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	name, content := a.importDeepTree("small", 10_000)
	roundTrips := f.wantFirstRead("small", name, content, 20)

	a.mount("small")
	for i := range 1000 {
		request := client.SnapshotRequest{Ref: "small"}
		if i%scaled(10, 1) == 0 {
			request.Wait = client.WaitRemote
		}
		_, err := a.api().Snapshot(a.ctx, request)
		check(t, err)
	}
	a.loam("unmount", "small")
	f.wantFirstRead("small", name, content, roundTrips)

	name, content = a.importDeepTree("large", scaled(50_000, 1_000_000))
	f.wantFirstRead("large", name, content, roundTrips+10)
}

// saveFiles leaves in the bucket a sandbox whose files are each too large to come with another.
func (f *fleet) saveFiles(sandbox string, count int) (content func(number int) []byte) {
	content = func(number int) []byte { return noise(number, 900*kib) }
	m, _ := f.startHost()
	dir := m.workspace(sandbox)
	for number := range count {
		writeFile(f.t, fmt.Sprint(dir, "/", number), string(content(number)))
	}
	m.stop()
	return content
}

func TestTheNextHostPrefetchesWhatWasRead(t *testing.T) {
	f := newFleet(t)
	content := f.saveFiles("demo", 10)
	a, _ := f.startHost()
	wantStored(t, a.workspace("demo")+"/3", content(3))
	a.stop()

	b, proxy := f.startHost()
	dir := b.workspace("demo")
	b.eventually("the file is prefetched", func() bool {
		return ask[client.Status](b, "status").RemoteBytesPrefetched >= int64(len(content(3)))
	})
	proxy.Inject(s3test.Always(s3test.Drop))
	wantStored(t, dir+"/3", content(3))
	if status := ask[client.Status](b, "status"); status.RemoteBytesRead+status.RemoteBytesPrefetched > 3*mib {
		t.Errorf("one file of ten took %+v", status)
	}
}

func TestAnUncachedReadFailsInAnOutageAndThenRecovers(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	content := f.saveFiles("demo", 10)
	m, proxy := f.startHost()
	dir, worker := m.workspace("demo"), m.workerPID()
	wantStored(t, dir+"/0", content(0))

	proxy.Inject(s3test.Always(s3test.Hang))
	failed, began := make(chan error, 1), time.Now()
	go func() {
		_, err := os.ReadFile(dir + "/5")
		failed <- err
	}()
	wantStored(t, dir+"/0", content(0))
	writeFile(t, dir+"/new", "written meanwhile")
	wantEqual(t, "other work waited for the read", len(failed), 0)
	wantError(t, "reading what the host lacks", <-failed, syscall.EIO)
	t.Log("the read failed after", time.Since(began))
	wantMention(t, m.log(), "cannot be reached")

	proxy.Inject(nil)
	m.eventually("the file can be read", func() bool {
		got, err := os.ReadFile(dir + "/5")
		return err == nil && bytes.Equal(got, content(5))
	})
	m.eventually("the bucket has the new file", func() bool { return m.try("sync").code == 0 })
	wantEqual(t, "the worker", m.workerPID(), worker)
}

func TestADamagedObjectGivesNoWrongBytes(t *testing.T) {
	f := newFleet(t)
	const files = 4
	content := f.saveFiles("demo", files)
	pack := slices.MaxFunc(f.objects("packs/"), func(a, b objects.Object) int { return int(a.Size - b.Size) }).Name
	sound, err := f.bucket().Get(t.Context(), pack)
	check(t, err)
	middle := len(sound) / 2
	for harm, damaged := range map[string][]byte{
		"a flipped byte": slices.Concat(sound[:middle], []byte{^sound[middle]}, sound[middle+1:]),
		"moved bytes":    slices.Concat(sound[:mib], sound[2*mib:3*mib], sound[mib:2*mib], sound[3*mib:]),
		"a cut":          sound[:middle],
		"no object":      nil,
	} {
		f.forgetReads()
		m, _ := f.startHost()
		dir := m.workspace("demo")
		wantEqual(t, "files", len(entryNames(t, dir)), files)
		if check(t, f.bucket().Delete(t.Context(), pack)); damaged != nil {
			check(t, f.bucket().Put(t.Context(), pack, damaged))
		}
		refused := 0
		for number := range files {
			got, err := os.ReadFile(fmt.Sprint(dir, "/", number))
			if errors.Is(err, syscall.EIO) {
				refused++
			} else if err != nil || len(got) != len(content(number)) {
				t.Fatalf("with %s, file %d has %d bytes: %v", harm, number, len(got), err)
			}
			if !bytes.HasPrefix(content(number), got) {
				t.Fatalf("with %s, file %d has wrong bytes", harm, number)
			}
		}
		if wantMention(t, m.log(), pack); refused == 0 {
			t.Fatalf("%s went unnoticed", harm)
		}
		check(t, f.bucket().Put(t.Context(), pack, sound))
		for number := range files {
			wantStored(t, fmt.Sprint(dir, "/", number), content(number))
		}
		m.stop()
	}
}

func TestTheCacheKeepsToItsSizeAndSparesUnsentData(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	m, proxy := f.newHost()
	m.start(append(f.flags(), "--cache-size", "2MiB")...)
	path, content := m.workspace("demo")+"/file", noise(1, 12*mib)
	proxy.Inject(s3test.Always(s3test.Drop))
	writeFile(t, path, string(content))
	m.loam("snapshot", "demo")
	m.killWorker()
	wantStored(t, path, content)
	if status := m.remote(); status.UnsentBytes < int64(len(content)) {
		t.Errorf("the status is %+v", status)
	}

	proxy.Inject(nil)
	m.eventually("the bucket has it all", func() bool { return m.try("sync").code == 0 })
	wantStored(t, path, content)
	m.stop()
	var held int64
	for _, file := range append(m.homeFiles("cache/*"), m.homeFiles("packs/*")...) {
		held += lengthOf(t, file)
	}
	if held == 0 || held > 2*mib {
		t.Errorf("the home holds %d bytes of the bucket", held)
	}
}

func TestANewFileIsSealedInAnOutageOnAHostThatHasLittleOfTheTree(t *testing.T) {
	f := newFleet(t)
	a, _ := f.startHost()
	a.importDeepTree("demo", 2000)
	// What a mount reads then lies in another pack than the place of new files.
	check(t, os.Chmod(a.workspace("demo"), 0o750))
	a.stop()
	f.forgetReads()
	m, proxy := f.startHost()
	dir := m.workspace("demo")
	m.eventually("something is prefetched", func() bool { return ask[client.Status](m, "status").RemoteBytesPrefetched > 0 })
	m.eventually("the prefetch ends", func() bool {
		time.Sleep(200 * time.Millisecond)
		return proxy.Take().Gets == 0
	})
	wantAbsent(t, dir+"/new")
	proxy.Inject(s3test.Always(s3test.Deny))
	writeFile(t, dir+"/new", "new")
	m.loam("snapshot", "demo")
}

func TestAMountOutlastsARestartInAnOutageAfterItsTreeWasEvicted(t *testing.T) {
	f := newFleet(t)
	content := f.saveFiles("demo", 6)
	m, proxy := f.newHost()
	m.start(append(f.flags(), "--cache-size", "1MiB")...)
	dir := m.workspace("demo")
	shell(t, dir, "cat * >/dev/null")
	proxy.Inject(func(request *http.Request) s3test.Fault {
		if strings.Contains(request.URL.Path, "/packs/") {
			return s3test.Deny // It fails a read as an outage does, but at once.
		}
		return s3test.Pass
	})
	writeFile(t, dir+"/new", "written meanwhile")
	m.killWorker()
	wantEqual(t, "mounts", len(ask[client.Status](m, "status").Mounts), 1)
	proxy.Inject(nil)
	wantStored(t, dir+"/new", []byte("written meanwhile"))
	wantStored(t, dir+"/0", content(0))
}

func TestTheCacheGivesWayOnAFullDisk(t *testing.T) {
	f := newFleet(t)
	const files = 40
	content := f.saveFiles("demo", files)
	root := smallDisk(t, "400M")
	m, proxy := f.newHost()
	m.moveHome(root)
	m.start(f.flags()...)
	dir := m.workspace("demo")
	readAll := func() {
		for number := range files {
			wantStored(t, fmt.Sprint(dir, "/", number), content(number))
		}
	}
	readAll()

	shell(t, root, `fallocate --length $(($(stat --file-system --format '%a * %S' .) - 8 * 1024 * 1024)) filler`)
	writeFile(t, dir+"/new", string(noise(1, mib)))
	proxy.Take()
	readAll()
	wantAtMost(t, "bytes fetched with no room to keep them", int(proxy.Take().Downloaded), 3*files*mib)
}
