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
			must := func(_ any, err error) {
				t.Helper()
				if err != nil {
					r.fatalf("%v", err)
				}
			}
			must(nil, r.start())
			must(r.Create(t.Context(), client.OpenRequest{Sandbox: "agent"}))
			r.follow(simdisk.Plan{Stop: call})
			told, begun := r.act(steps)
			interrupted = r.stopped()
			r.stop(true)
			must(nil, r.start())

			lines, err := r.ReadTranscript(t.Context(), client.TranscriptQuery{Ref: "agent"})
			must(lines, err)
			defer lines.Close()
			text, err := io.ReadAll(lines)
			must(text, err)
			written, err := r.read("agent", "")
			must(written, err)
			ops, err := r.ListOps(t.Context(), client.OpFilter{Sandbox: "agent"})
			must(ops, err)
			batches := len(text) / 4
			if string(text) != "0\n0\n1\n1\n"[:4*batches] || batches < told || len(written) < batches || len(ops) < begun {
				t.Errorf("%d appends and %d begins returned, but the transcript is %q, with %d files and %d operations", told, begun, text, len(written), len(ops))
			}
		})
	}
}
