package integration

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

// A trial is a tenant of its own, in which one request is sent.
type trial struct {
	*client.Client
	m         *machine
	dir       string
	container int // a process in another mount namespace, if the request needs one
}

func (tr *trial) must(_ any, err error) {
	tr.m.t.Helper()
	check(tr.m.t, err)
}

// newTrial makes the sandbox demo, whose /outputs/report has changed since the snapshot "old".
func newTrial(m *machine, tenant string) *trial {
	tr := &trial{Client: client.New(filepath.Join(m.home, "control.sock"), tenant), m: m, dir: m.path("mnt", tenant)}
	tr.must(tr.Create(m.ctx, client.OpenRequest{Sandbox: "demo"}))
	tr.must(tr.put(m.ctx, "demo", "old"))
	tr.must(tr.Snapshot(m.ctx, client.SnapshotRequest{Ref: "demo", Name: "old"}))
	tr.must(tr.put(m.ctx, "demo", "newer"))
	return tr
}

func tarOfOne(t reporter, name, content string) io.Reader {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	check(t, out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}))
	_, err := io.WriteString(out, content)
	check(t, errors.Join(err, out.Close()))
	return &archive
}

func (tr *trial) put(ctx context.Context, sandbox, report string) (any, error) {
	return tr.Import(ctx, client.ImportRequest{Ref: sandbox, Path: "/outputs", Archive: tarOfOne(tr.m.t, "report", report)})
}

func (tr *trial) mount(ctx context.Context) (any, error) {
	return tr.Mount(ctx, client.MountRequest{OpenRequest: client.OpenRequest{Sandbox: "demo"}, Dir: tr.dir})
}

func (tr *trial) save(ctx context.Context) (any, error) {
	return tr.SaveArtifact(ctx, client.SaveRequest{Sandbox: "demo", Name: "note", Content: strings.NewReader("text")})
}

func (tr *trial) say(ctx context.Context) (any, error) {
	return tr.AppendTranscript(ctx, "demo", "", strings.NewReader("{}\n"))
}

var payment = client.OpRequest{Sandbox: "demo", Key: "payment"}

func (tr *trial) deleteReport(ctx context.Context) (any, error) {
	return tr.DeleteFile(ctx, client.DeleteFileRequest{Ref: "demo", Path: "/outputs/report"})
}

func (tr *trial) begin(ctx context.Context) (any, error) { return tr.BeginOp(ctx, payment) }

func (tr *trial) startContainer(context.Context) (any, error) {
	root := tr.dir + "-root"
	shell(tr.m.t, "/", `mkdir -p "$1"; cp "$(command -v busybox)" "$1"`, root)
	sleeper := exec.CommandContext(tr.m.ctx, "unshare", "--mount", "chroot", root, "/busybox", "sh", "-c", "echo ready; exec /busybox sleep 1000")
	startUntilReady(tr.m.t, sleeper)
	tr.m.t.Cleanup(func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() })
	tr.container = sleeper.Process.Pid
	return nil, nil
}

// state describes all that the tenant has, without ids and times.
func (tr *trial) state() (lines []string) {
	t, ctx := tr.m.t, tr.m.ctx
	entries, err := tr.List(ctx, client.ListRequest{})
	check(t, err)
	for _, entry := range entries {
		line := fmt.Sprintln(entry.Ref, entry.Mounted)
		snapshots, err := tr.Log(ctx, client.LogRequest{Ref: entry.Ref})
		check(t, err)
		for _, snapshot := range snapshots {
			// A mount that a kill left half made is undone like any other, with a snapshot.
			if !entry.Mounted || snapshot.Reason != "unmount" {
				line += fmt.Sprintln("snapshot", snapshot.Name, snapshot.Reason)
			}
		}
		if report, err := tr.ReadFile(ctx, entry.Ref, "/outputs/report"); err == nil {
			text, err := io.ReadAll(report)
			check(t, errors.Join(err, report.Close()))
			line += string(text)
		}
		lines = append(lines, line)
	}
	artifacts, artifactsErr := tr.ListArtifacts(ctx, client.ArtifactFilter{Sandbox: "demo"})
	for _, a := range artifacts {
		lines = append(lines, fmt.Sprintln("artifact", a.Name, a.Version, a.Approved))
	}
	streams, streamsErr := tr.ListStreams(ctx, "demo", "")
	for _, stream := range streams {
		lines = append(lines, fmt.Sprintln("stream", stream.Name, stream.Entries))
	}
	ops, opsErr := tr.ListOps(ctx, client.OpFilter{Sandbox: "demo"})
	for _, op := range ops {
		lines = append(lines, fmt.Sprintln("operation", op.Key, op.State))
	}
	for _, err := range []error{artifactsErr, streamsErr, opsErr} {
		wantError(t, "list what demo has", err, nil, client.NotFound)
	}
	if tr.container != 0 {
		lines = append(lines, shell(t, "/", `cut -d' ' -f5 "/proc/$1/mountinfo" | sort; cat "/proc/$1/root/outputs/report" 2>/dev/null || true`, fmt.Sprint(tr.container)))
	}
	return lines
}

type trialStep = func(*trial, context.Context) (any, error)

// retriedRequests has each route that changes what is stored or mounted, after what it needs.
var retriedRequests = map[string][]trialStep{
	"create": {func(tr *trial, ctx context.Context) (any, error) {
		return tr.Create(ctx, client.OpenRequest{Sandbox: "second"})
	}},
	"create-drive": {func(tr *trial, ctx context.Context) (any, error) {
		return tr.CreateDrive(ctx, client.DriveRequest{Name: "data"})
	}},
	"mount": {(*trial).mount},
	"attach": {(*trial).startContainer, func(tr *trial, ctx context.Context) (any, error) {
		return tr.Attach(ctx, client.AttachRequest{OpenRequest: client.OpenRequest{Sandbox: "demo"}, PID: tr.container})
	}},
	"unmount": {(*trial).mount, func(tr *trial, ctx context.Context) (any, error) {
		return tr.Unmount(ctx, client.UnmountRequest{Sandbox: "demo"})
	}},
	"snapshot": {func(tr *trial, ctx context.Context) (any, error) {
		return tr.Snapshot(ctx, client.SnapshotRequest{Ref: "demo"})
	}},
	"fork": {func(tr *trial, ctx context.Context) (any, error) {
		return tr.Fork(ctx, client.ForkRequest{Ref: "demo", Name: "copy", Count: 2})
	}},
	"restore": {func(tr *trial, ctx context.Context) (any, error) {
		return tr.Restore(ctx, client.RestoreRequest{Ref: "demo@old"})
	}},
	"merge": {
		func(tr *trial, ctx context.Context) (any, error) {
			tr.must(tr.Fork(ctx, client.ForkRequest{Ref: "demo", Name: "side"}))
			return tr.put(ctx, "side", "the newest")
		},
		func(tr *trial, ctx context.Context) (any, error) {
			return tr.Merge(ctx, client.MergeRequest{Source: "side", Target: "demo"})
		},
	},
	"import": {func(tr *trial, ctx context.Context) (any, error) { return tr.put(ctx, "demo", "the newest") }},
	"remove": {(*trial).save, func(tr *trial, ctx context.Context) (any, error) {
		return tr.Remove(ctx, client.RemoveRequest{Ref: "demo", Artifacts: true})
	}},
	"remove-snapshot": {func(tr *trial, ctx context.Context) (any, error) {
		return tr.Remove(ctx, client.RemoveRequest{Ref: "demo@latest"})
	}},
	"delete-file": {(*trial).deleteReport},
	"write-file": {(*trial).deleteReport, func(tr *trial, ctx context.Context) (any, error) {
		return tr.WriteFile(ctx, client.WriteFileRequest{Ref: "demo", Path: "/outputs/report", Content: strings.NewReader("text"), CreateOnly: true})
	}},
	"edit-file": {(*trial).mount, func(tr *trial, ctx context.Context) (any, error) {
		return tr.EditFile(ctx, client.EditFileRequest{Ref: "demo", Path: "/outputs/report", Old: "new", New: "renew"})
	}},
	"promote": {func(tr *trial, ctx context.Context) (any, error) {
		return tr.Promote(ctx, client.PromoteRequest{Sandbox: "demo", Path: "/outputs/report"})
	}},
	"turn": {func(tr *trial, ctx context.Context) (any, error) {
		return tr.Turn(ctx, client.TurnRequest{Sandbox: "demo"})
	}},
	"save-artifact": {(*trial).save},
	"approve-artifact": {(*trial).save, func(tr *trial, ctx context.Context) (any, error) {
		return tr.ApproveArtifact(ctx, client.ArtifactRef{Sandbox: "demo", Name: "note", Version: 1})
	}},
	"remove-artifact": {(*trial).save, func(tr *trial, ctx context.Context) (any, error) {
		return tr.RemoveArtifact(ctx, client.ArtifactRef{Sandbox: "demo", Name: "note"})
	}},
	"begin-op": {(*trial).begin},
	"commit-op": {(*trial).begin, func(tr *trial, ctx context.Context) (any, error) {
		return tr.CommitOp(ctx, client.OpOutcome{OpRequest: payment})
	}},
	"fail-op": {(*trial).begin, func(tr *trial, ctx context.Context) (any, error) {
		return tr.FailOp(ctx, client.OpOutcome{OpRequest: payment})
	}},
	"append-transcript": {(*trial).say},
	"remove-transcript": {(*trial).say, func(tr *trial, ctx context.Context) (any, error) { return tr.RemoveTranscript(ctx, "demo", "") }},
}

func TestARequestRetriedAcrossAKillTakesEffectOnce(t *testing.T) {
	for _, route := range slices.Sorted(maps.Keys(retriedRequests)) {
		t.Run(route, func(t *testing.T) {
			m, steps := startMachine(t), retriedRequests[route]
			send, ctx := steps[len(steps)-1], client.WithIdempotencyKey(m.ctx, "the key")
			begin := func(tenant string) *trial {
				tr := newTrial(m, tenant)
				for _, prepare := range steps[:len(steps)-1] {
					tr.must(prepare(tr, m.ctx))
				}
				return tr
			}
			undisturbed := begin("undisturbed")
			before := undisturbed.state()
			undisturbed.must(send(undisturbed, m.ctx))
			want := undisturbed.state()
			if slices.Equal(before, want) {
				t.Fatal("the request changes nothing that this test sees")
			}

			for step, reached := scaled(2, 1), true; reached; step += scaled(100, 1) {
				tr := begin(fmt.Sprint("step-", step))
				var first any
				var failure error
				reached = m.killAtStep(step, nil, func() { first, failure = send(tr, ctx) })
				if failure != nil && (!reached || !errors.Is(failure, client.Unreachable)) {
					t.Fatalf("step %d: %v", step, failure)
				}
				for retry := range 2 {
					what := fmt.Sprintf("retry %d after step %d", retry+1, step)
					reply, err := send(tr, ctx)
					wantError(t, what, err, nil)
					if failure == nil {
						wantEqual(t, "the reply to "+what, reply, first)
					}
					wantEqual(t, "the state after "+what, tr.state(), want)
					first, failure = reply, nil
				}
			}
		})
	}
}
