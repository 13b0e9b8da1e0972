package operation

import (
	"errors"
	"log/slog"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/snapshot"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func named(name string) snapshot.Name {
	return snapshot.Name{Tenant: "acme", Kind: snapshot.Sandbox, Name: name}
}

func newLibrary(t *testing.T) *snapshot.Library {
	library := must(snapshot.Open(disk.At(t.TempDir()), snapshot.Options{Log: slog.New(slog.DiscardHandler)}))
	t.Cleanup(func() { must(0, library.Close()) })
	return library
}

func newSandbox(library *snapshot.Library, name string, lineage snapshot.ID) Ledger {
	must(0, library.Create(snapshot.Spec{Name: named(name), User: "ann", Lineage: lineage}))
	return must(Of(library, must(library.Stat(named(name)))))
}

func TestOperationsGoWithTheLastSandboxOfTheirLineage(t *testing.T) {
	library := newLibrary(t)
	ledger, other := newSandbox(library, "origin", ""), newSandbox(library, "other", "")
	newSandbox(library, "fork", snapshot.ID(ledger.lineage))
	must(ledger.Begin("email", ""))
	must(other.Begin("email", ""))
	for i, name := range []string{"origin", "fork"} {
		must(0, errors.Join(library.Remove(named(name)), Collect(library)))
		for _, filter := range []client.OpFilter{{}, {Pending: true}} {
			if own, others := len(must(ledger.List(filter))), len(must(other.List(filter))); own != 1-i || others != 1 {
				t.Errorf("without %s the lineage has %d operations, and another %d", name, own, others)
			}
		}
	}
}

func TestAFullLedgerStillAnswersAndEnds(t *testing.T) {
	ledger := newSandbox(newLibrary(t), "demo", "")
	must(ledger.Begin("email", ""))
	must(0, ledger.stream.Update(func(tx *snapshot.LedgerTx) error {
		_, err := ledger.charge(tx, maxOperations-1, maxResultBytes)
		return err
	}))
	_, beginErr := ledger.Begin("more", "")
	_, endErr := ledger.End("email", client.OpCommitted, []byte("1"), "")
	if !errors.Is(beginErr, fault.Refused) || !errors.Is(endErr, fault.Refused) {
		t.Errorf("past the limits: %v; %v", beginErr, endErr)
	}
	must(ledger.End("email", client.OpCommitted, nil, ""))
	if got := must(ledger.Begin("email", "")).State; got != client.OpCommitted {
		t.Errorf("got %s", got)
	}
}
