package integration

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/loamfs/loam/client"
)

const megabyte = 1 << 20

// homeFiles lists the home's files that match a pattern, largest first.
func (m *machine) homeFiles(pattern string) []string {
	paths, err := filepath.Glob(filepath.Join(m.home, pattern))
	check(m.t, err)
	slices.SortStableFunc(paths, func(a, b string) int { return int(lengthOf(m.t, b) - lengthOf(m.t, a)) })
	return paths
}

func lengthOf(t reporter, path string) int64 {
	info, err := os.Stat(path)
	check(t, err)
	return info.Size()
}

func (m *machine) packBytes() (total int64) {
	for _, pack := range m.homeFiles("packs/*") {
		total += lengthOf(m.t, pack)
	}
	return total
}

// saveNoise gives a new sandbox the file /workspace/data/noise and a snapshot v1, and leaves it unmounted.
func (m *machine) saveNoise(sandbox string, seed, size int, flags ...string) {
	writeFile(m.t, m.workspace(sandbox, flags...)+"/data/noise", string(noise(seed, size)))
	m.loam("snapshot", sandbox, "v1")
	m.loam("unmount", sandbox)
}

func (m *machine) wantNoise(ref string, seed, size int) {
	m.t.Helper()
	if m.loam("cat", ref+":/workspace/data/noise") != string(noise(seed, size)) {
		m.t.Fatalf("%s has other content", ref)
	}
}

func TestCollectionFreesWhatNothingNeeds(t *testing.T) {
	m := startMachine(t)
	for seed, name := range []string{"kept", "forked", "promoted", "dead"} {
		m.saveNoise(name, seed, 2*megabyte)
	}
	m.loam("fork", "forked@v1", "fork")
	m.loam("promote", "promoted", "/workspace/data/noise")
	for _, name := range []string{"forked", "promoted", "dead"} {
		m.loam("rm", name)
	}
	wantMention(t, m.refuses(exitUsage, "gc", "--grace", "soon"), "soon")
	m.refuses(exitUsage, "gc", "--grace", "-1h")
	wantEqual(t, "packs dropped within the grace", ask[client.Collected](m, "gc", "--grace", "1h").Packs, nil)

	before := m.packBytes()
	plan := ask[client.Collected](m, "gc", "--dry-run")
	wantMention(t, m.loam("gc", "--dry-run"), "would free 2.", plan.Packs[0].Name)
	wantEqual(t, "bytes after a dry run", m.packBytes(), before)
	done := ask[client.Collected](m, "gc", "--grace", "0s")
	wantEqual(t, "packs dropped", done.Packs, plan.Packs)
	wantEqual(t, "stored bytes", done.StoredBytes, m.packBytes())
	if done.FreedBytes < 2*megabyte || done.StoredBytes > 61*megabyte/10 {
		t.Fatalf("gc reports %+v", done)
	}
	wantEqual(t, "packs dropped by a second run", ask[client.Collected](m, "gc").Packs, nil)

	m.killWorker()
	m.wantNoise("kept@v1", 0, 2*megabyte)
	m.wantNoise("fork", 1, 2*megabyte)
	if m.loam("artifact", "get", "promoted", "noise") != string(noise(2, 2*megabyte)) {
		t.Fatal("the artifact has other content")
	}
	wantMention(t, m.loam("check", "--read-data"), "no damage")
}

func TestCollectionKeepsADownloadWhoseSourceIsRemoved(t *testing.T) {
	const size = 8 * megabyte
	m := startMachine(t)
	m.saveNoise("demo", 1, size)
	m.loam("promote", "demo", "/workspace/data/noise")
	get := m.command("artifact", "get", "demo", "noise")
	out, err := get.StdoutPipe()
	check(t, err)
	check(t, get.Start())
	got := make([]byte, size)
	_, err = io.ReadFull(out, got[:1])
	check(t, err)
	m.loam("rm", "demo", "--artifacts")
	m.loam("gc")
	_, err = io.ReadFull(out, got[1:])
	check(t, err)
	check(t, get.Wait())
	if !slices.Equal(got, noise(1, size)) {
		t.Fatal("the download has other content")
	}
	m.eventually("the space is freed", func() bool { return ask[client.Collected](m, "gc").StoredBytes < megabyte })
}

func TestCollectionUnderWritersAndKills(t *testing.T) {
	m := startMachine(t)
	m.saveNoise("steady", 100, megabyte)
	workspace := m.workspace("busy")
	ctx, stop := context.WithCancel(m.ctx)
	var collector sync.WaitGroup
	defer collector.Wait()
	defer stop()
	collector.Go(func() {
		for ctx.Err() == nil {
			if result := m.try("gc"); result.code != 0 && result.code != exitUnreachable {
				t.Errorf("gc: %v", result)
				return
			}
		}
	})
	for round := range scaled(12, 200) {
		// Few seeds, so that content comes back after it has died.
		content := string(noise(round%3, megabyte))
		writeFile(t, workspace+"/file", content)
		m.loam("snapshot", "busy", "passing")
		if round%3 == 2 {
			m.killWorker()
		}
		wantEqual(t, "the snapshot is whole", m.loam("cat", "busy@passing:/workspace/file") == content, true)
		m.loam("rm", "busy@passing")
	}
	stop()
	collector.Wait()
	m.loam("check", "--read-data")
	m.wantNoise("steady", 100, megabyte)
	if stored := ask[client.Collected](m, "gc").StoredBytes; stored > 26*megabyte/10 {
		t.Fatalf("%d bytes are left for two files", stored)
	}
}

// Each way in stores content that has just died, and must read it back while collections follow one another.
func TestCollectionBesideImportsMergesTranscriptsAndArtifacts(t *testing.T) {
	m := startMachine(t)
	api, ctx := m.api(), m.ctx
	put := func(sandbox, route, content string) error {
		_, err := api.Import(ctx, client.ImportRequest{Ref: sandbox, Path: route, Archive: tarOfOne(t, "file", content)})
		return err
	}
	ways := map[string]func(sandbox, content string) (io.ReadCloser, error){
		"merge": func(sandbox, content string) (io.ReadCloser, error) {
			_, forkErr := api.Fork(ctx, client.ForkRequest{Ref: sandbox, Name: "side"})
			putErr := put("side", "/workspace", content)
			_, mergeErr := api.Merge(ctx, client.MergeRequest{Source: "side", Target: sandbox})
			_, removeErr := api.Remove(ctx, client.RemoveRequest{Ref: "side"})
			file, err := api.ReadFile(ctx, sandbox, "/workspace/file")
			return file, errors.Join(forkErr, putErr, mergeErr, removeErr, err)
		},
		"transcript": func(sandbox, content string) (io.ReadCloser, error) {
			_, appendErr := api.AppendTranscript(ctx, sandbox, "", strings.NewReader(content))
			lines, err := api.ReadTranscript(ctx, client.TranscriptQuery{Ref: sandbox})
			return lines, errors.Join(appendErr, err)
		},
		"turn": func(sandbox, content string) (io.ReadCloser, error) {
			putErr := put(sandbox, "/outputs", content)
			_, turnErr := api.Turn(ctx, client.TurnRequest{Sandbox: sandbox})
			file, err := api.ReadArtifact(ctx, client.ArtifactRef{Sandbox: sandbox, Name: "file"})
			return file, errors.Join(putErr, turnErr, err)
		},
		"save": func(sandbox, content string) (io.ReadCloser, error) {
			_, saveErr := api.SaveArtifact(ctx, client.SaveRequest{Sandbox: sandbox, Name: "file", Content: strings.NewReader(content)})
			file, err := api.ReadArtifact(ctx, client.ArtifactRef{Sandbox: sandbox, Name: "file"})
			return file, errors.Join(saveErr, err)
		},
	}
	var dropped atomic.Int64
	stop := keepDoing(t, func(int) error {
		collected, err := api.Collect(ctx, client.CollectRequest{})
		dropped.Add(int64(len(collected.Packs)))
		return err
	})
	for round := 0; round < scaled(10, 500) || dropped.Load() == 0; round++ {
		for sandbox, store := range ways {
			content := fmt.Sprintf("\"%x\"\n", noise(round%3, 200*kib))
			_, err := api.Create(ctx, client.OpenRequest{Sandbox: sandbox})
			check(t, err)
			stored, err := store(sandbox, content)
			check(t, err)
			got, err := io.ReadAll(stored)
			check(t, errors.Join(err, stored.Close()))
			wantBytes(t, fmt.Sprint(sandbox, " of round ", round), string(got), []byte(content))
			m.loam("check", "--read-data")
			m.loam("rm", sandbox, "--artifacts")
		}
	}
	stop()
}

func TestCollectionLeavesLittleMoreThanAFreshCopy(t *testing.T) {
	m := startMachine(t)
	turns, appends := scaled(40, 1000), scaled(400, 10_000)
	workspace := m.workspace("worn")
	text := func(seed int) string { return fmt.Sprintf("%x\n", noise(seed, 2000)) }
	log, err := os.OpenFile(workspace+"/log", os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o644)
	check(t, err)
	defer log.Close()
	for turn := range turns {
		for i := range 10 {
			writeFile(t, fmt.Sprint(workspace, "/src/", (turn*37+i*11)%300), text(turn*10+i))
		}
		for i := range appends / turns {
			_, err := fmt.Fprintf(log, "%x\n", noise(turn*100+i, 50))
			check(t, err)
			check(t, log.Sync())
		}
		taken, err := m.api().Snapshot(m.ctx, client.SnapshotRequest{Ref: "worn"})
		if check(t, err); turn < turns-1 {
			m.loam("rm", taken.Ref)
		}
	}
	before, worn := m.packBytes(), ask[client.Collected](m, "gc").StoredBytes
	shell(t, m.dir, `cp -a "$1/." "$2"`, workspace, m.workspace("fresh", "--user", "other"))
	m.loam("snapshot", "fresh")
	fresh := ask[client.Collected](m, "gc").StoredBytes - worn
	t.Logf("%d bytes before gc, %d after, %d for a fresh copy", before, worn, fresh)
	if float64(worn) > 1.3*float64(fresh) {
		t.Fatal("that is more than 1.3 times as much")
	}
}
