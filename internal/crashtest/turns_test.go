package crashtest

import (
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/simdisk"
	"github.com/loamfs/loam/store"
)

// act does an agent's steps until one fails, and counts those that were acknowledged. It syncs no file itself.
func (r *run) act(steps int) (told, begun int) {
	h, err := r.history("agent")
	for step := 0; step < steps && err == nil; step++ {
		name := fmt.Sprint(step)
		if _, err = h.Volume(workspace).Create(store.Request{}, store.Place{Dir: store.Root, Name: name}, store.NewInode{Mode: syscall.S_IFREG}); err != nil {
			break
		}
		if _, err = r.AppendTranscript(r.t.Context(), "agent", "", strings.NewReader(name+"\n"+name+"\n")); err != nil {
			break
		}
		told++
		if _, err = r.BeginOp(r.t.Context(), client.OpRequest{Sandbox: "agent", Key: name}); err == nil {
			begun++
		}
	}
	return told, begun
}

func TestFilesTranscriptAndOperationsAgreeAfterAPowerCut(t *testing.T) {
	const steps = 2
	for call, interrupted := 1, true; interrupted; call++ {
		interrupted = false
		t.Run(fmt.Sprint("at call ", call), func(t *testing.T) {
			r := newRun(t, uint64(call))
			r.must(nil, r.start())
			r.must(r.Create(t.Context(), client.OpenRequest{Sandbox: "agent"}))
			r.follow(simdisk.Plan{Stop: call})
			told, begun := r.act(steps)
			interrupted = r.stopped()
			r.stop(true)
			r.must(nil, r.start())

			lines, err := r.ReadTranscript(t.Context(), client.TranscriptQuery{Ref: "agent"})
			r.must(lines, err)
			defer lines.Close()
			text, err := io.ReadAll(lines)
			r.must(text, err)
			written, err := r.read("agent", "")
			r.must(written, err)
			ops, err := r.ListOps(t.Context(), client.OpFilter{Sandbox: "agent"})
			r.must(ops, err)
			batches := len(text) / 4
			if string(text) != "0\n0\n1\n1\n"[:4*batches] || batches < told || len(written) < batches || len(ops) < begun {
				t.Errorf("%d appends and %d begins returned, but the transcript is %q, with %d files and %d operations", told, begun, text, len(written), len(ops))
			}
		})
	}
}

func TestATurnIsWholeOrAbsentAfterAPowerCut(t *testing.T) {
	const outputs = `{"entry": [{"path": "/outputs/a", "content": "A"}, {"path": "/outputs/b", "content": "B"}]}`
	for call, interrupted := 1, true; interrupted; call++ {
		interrupted = false
		t.Run(fmt.Sprint("at call ", call), func(t *testing.T) {
			r, turn := newRun(t, uint64(call)), client.TurnRequest{Sandbox: "agent"}
			r.must(nil, r.start())
			r.must(r.Create(t.Context(), client.OpenRequest{Sandbox: "agent", Options: client.Options{Manifest: []byte(outputs)}}))
			r.follow(simdisk.Plan{Stop: call})
			_, failure := r.Turn(t.Context(), turn)
			interrupted = r.stopped()
			r.stop(true)
			r.must(nil, r.start())

			for _, acknowledged := range []bool{failure == nil, true} {
				log, err := r.Log(t.Context(), client.LogRequest{Ref: "agent"})
				r.must(log, err)
				artifacts, err := r.ListArtifacts(t.Context(), client.ArtifactFilter{Sandbox: "agent"})
				r.must(artifacts, err)
				if len(log) > 1 || acknowledged && len(log) == 0 || len(artifacts) != 2*len(log) {
					t.Fatalf("%d turns and %d artifacts, after a turn that returned %v", len(log), len(artifacts), failure)
				}
				for _, a := range artifacts {
					if got, err := r.readArtifact(client.ArtifactRef{ID: a.ID}); got != strings.ToUpper(a.Name) || a.Version != 1 || a.Snapshot != log[0].ID {
						t.Errorf("%+v reads %q, %v", a, got, err)
					}
				}
				r.must(r.Turn(t.Context(), turn))
			}
		})
	}
}

func (r *run) must(_ any, err error) {
	r.t.Helper()
	if err != nil {
		r.fatalf("%v", err)
	}
}
