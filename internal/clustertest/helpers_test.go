package clustertest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

var demo = named("demo")

func always(f fate) func(string) fate { return func(string) fate { return f } }

func onStreams(f fate) func(string) fate {
	return func(name string) fate {
		if strings.HasPrefix(name, "streams/") && !strings.HasSuffix(name, "/") {
			return f
		}
		return passes
	}
}

func wantKind(t *testing.T, err error, kind fault.Kind, mention string) {
	t.Helper()
	if fault.KindOf(err) != kind || err == nil || !strings.Contains(err.Error(), mention) {
		t.Fatalf("got %v, want %s with %q", err, kind, mention)
	}
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func second[T any](_ T, err error) error { return err }

// twoHosts have a sandbox whose file says "first", and that neither holds.
func twoHosts(t *testing.T) (w *world, a, b *host) {
	w = newWorld(t)
	a, b = w.startHost(), w.startHost()
	a.create("demo")
	a.edit(demo, "file", "first")
	a.edit(memories, "notes.md", "# Notes\n")
	check(a.sync())
	return w, a, b
}

func (h *host) onlyFork() snapshot.Name {
	fenced := h.library.RemoteStatus(tenant).Fenced
	if len(fenced) != 1 {
		panic(fmt.Sprint("fenced: ", fenced))
	}
	return fenced[0].Fork
}

// onLedgers is onStreams for the owners' own.
func onLedgers(f fate) func(string) fate {
	return func(name string) fate {
		if strings.Contains(name, "0000000000000000/f") {
			return f
		}
		return passes
	}
}
