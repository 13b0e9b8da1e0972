package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

// spaces returns the figures of list by ref, and those of status under the empty one.
func (m *machine) spaces(flags ...string) map[string]*client.Space {
	m.t.Helper()
	spaces := map[string]*client.Space{}
	for _, entry := range ask[[]client.Entry](m, append([]string{"list"}, flags...)...) {
		spaces[entry.Ref] = entry.Space
	}
	status, err := m.api().Status(m.ctx)
	check(m.t, err)
	spaces[""] = status.Space
	return spaces
}

// inMiB leaves out the trees and the headers of chunks, which take far less than one.
func inMiB(s *client.Space) []int64 {
	return []int64{s.LogicalBytes / mib, s.StoredBytes / mib, s.ReclaimableBytes / mib}
}

func TestSpaceIsWhatRemovalAndCollectionFree(t *testing.T) {
	for name, start := range map[string]func(*testing.T) *machine{
		"local":  func(t *testing.T) *machine { return startMachine(t) },
		"bucket": func(t *testing.T) *machine { m, _ := newFleet(t).startHost(); return m },
	} {
		t.Run(name, func(t *testing.T) {
			m := start(t)
			// Each unmount takes a snapshot, so a file counts twice in the logical size.
			store := func(sandbox string, files map[string][]byte) {
				dir := m.mount(sandbox)
				for name, content := range files {
					writeFile(t, dir+name, string(content))
				}
				m.loam("unmount", sandbox)
			}
			store("base", map[string][]byte{"/workspace/common": noise(1, 4*mib)})
			m.loam("fork", "base@latest", "try", "--count", "3")
			store("try-1", map[string][]byte{"/workspace/own": noise(2, 2*mib), "/outputs/report": noise(3, mib)})
			store("try-2", map[string][]byte{"/workspace/common": noise(4, mib)})
			store("stranger", map[string][]byte{"/workspace/same": noise(4, mib), "/workspace/again": noise(4, mib), "/workspace/own": noise(5, 3*mib)})
			m.loam("promote", "try-1", "/outputs/report", "--scope", "user")
			m.loam("drive", "create", "empty")

			spaces := m.spaces("--measure")
			for ref, want := range map[string][]int64{
				"base":        {8, 4, 0},
				"try-1":       {14, 7, 2}, // The artifact would outlive it.
				"try-2":       {2, 5, 0},  // It keeps its fork point, and shares the rest with a stranger.
				"try-3":       {4, 4, 0},
				"stranger":    {10, 4, 3},
				"drive/empty": {0, 0, 0},
				"":            {38, 11, 0},
			} {
				wantEqual(t, "MiB logical, stored and reclaimable of "+ref, inMiB(spaces[ref]), want)
				wantEqual(t, "bytes logical of "+ref, spaces[ref].LogicalBytes, want[0]*mib)
				wantEqual(t, "bytes saved in "+ref, spaces[ref].SavedBytes, max(0, want[0]*mib-spaces[ref].StoredBytes))
			}
			wantEqual(t, "what an untouched fork alone needs", spaces["try-3"].ReclaimableBytes, 0)

			for _, ref := range []string{"stranger", "base", "try-1", "try-3", "try-2"} {
				before := spaces
				m.loam("rm", ref)
				spaces = m.spaces("--measure")
				// A pack that has nothing alive any more takes its own few bytes along.
				if more := before[""].StoredBytes - spaces[""].StoredBytes - before[ref].ReclaimableBytes; more < 0 || more > 256 {
					t.Fatalf("%d bytes more went with %s than were reclaimable", more, ref)
				}
			}
			wantEqual(t, "MiB with only the artifact left", inMiB(spaces[""]), []int64{0, 1, 10})
			wantEqual(t, "what gc frees", ask[client.Collected](m, "gc", "--grace", "0s").FreedBytes, spaces[""].ReclaimableBytes)
			wantEqual(t, "MiB after gc", inMiB(ask[client.Status](m, "status").Space), []int64{0, 1, 0})
		})
	}
}

func TestSpaceIsMeasuredUnaskedOnlyWhereThatIsCheap(t *testing.T) {
	m := startMachine(t)
	dir := m.workspace("demo")
	writeFile(t, dir+"/file", string(noise(1, mib)))
	m.loam("unmount", "demo")
	wantMention(t, m.loam("status"), "2.0 MiB in live states and snapshots", "1.0 MiB, so deduplication and compression save")
	wantEqual(t, "the row of list", strings.Fields(strings.Split(m.loam("list"), "\n")[1])[:8], []string{"demo", "default", "1.0", "MiB", "2.0", "MiB", "1.0", "MiB"})
	small := m.spaces()["demo"]

	m.loam("fork", "demo", "try", "--count", "200")
	m.loam("fork", "demo", "last")
	for _, sandbox := range ask[[]client.Entry](m, "list") {
		_, err := m.api().Snapshot(m.ctx, client.SnapshotRequest{Ref: sandbox.Ref})
		check(t, err)
	}
	last := m.spaces()
	m.loam("fork", "demo", "new")
	stale := m.spaces()
	wantEqual(t, "the figures of a store that has grown", []*client.Space{stale["demo"], stale[""], stale["new"]}, []*client.Space{last["demo"], last[""], nil})
	fresh := m.spaces("--measure")
	wantEqual(t, "a new fork, measured", []any{fresh["new"].StoredBytes, fresh["new"].Measured.After(last[""].Measured)}, []any{small.StoredBytes, true})

	m.loam("daemon", "restart")
	wantMention(t, m.loam("status"), "--measure")
	wantMention(t, m.loam("list"), "--measure")
	m.loam("gc")
	wantEqual(t, "what gc tells status", inMiB(m.spaces()[""]), inMiB(fresh[""]))
}

func TestStatusAndListFetchNoDataFromTheBucket(t *testing.T) {
	f := newFleet(t)
	first, _ := f.startHost()
	first.inside("demo", `head -c 1M /dev/urandom >file`)
	m, _ := f.startHost()
	m.loam("status")
	wantMention(t, m.loam("list"), "demo", "--measure")
	status := ask[client.Status](m, "status")
	wantEqual(t, "bytes of packs fetched", status.RemoteBytesRead+status.RemoteBytesPrefetched, 0)
	wantEqual(t, "MiB once asked for", inMiB(m.spaces("--measure")["demo"]), []int64{2, 1, 1})
}

func TestAThousandForksAreMeasuredInOneWalk(t *testing.T) {
	m := startMachine(t)
	m.importDeepTree("demo", 5000)
	bytesToMeasure := func() int {
		read := func() int {
			return numberFrom(t, "/", `sed -n 's/^rchar: //p' "/proc/$1/io"`, fmt.Sprint(m.workerPID()))
		}
		before := read()
		m.loam("status", "--measure")
		return read() - before
	}
	alone := bytesToMeasure()
	m.loam("fork", "demo", "try", "--count", "1000")
	const perFork = 2 * kib // Its record is read twice.
	wantAtMost(t, "bytes read with the forks", bytesToMeasure(), 2*alone+1000*perFork)
	wantAtMost(t, "a fork's allowance beside one walk", 20*perFork, alone)
}

func TestDamageStopsAMeasurementAndNotTheStatus(t *testing.T) {
	m := startMachine(t)
	m.inside("demo", `echo text >file`)
	m.stop()
	for _, pack := range m.homeFiles("packs/*") {
		check(t, os.Truncate(pack, 8))
	}
	m.start()
	wantMention(t, m.refuses(exitDamaged, "status", "--measure"), "loam check")
	wantEqual(t, "figures", m.spaces(), map[string]*client.Space{"": nil, "demo": nil})
}
