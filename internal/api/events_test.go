package api

import (
	"context"
	"errors"
	"iter"
	"testing"
	"time"

	"github.com/loamfs/loam/client"
)

func TestEventsStartFromNowOrFromANumber(t *testing.T) {
	f := newFixture(t, nil)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	f.create("demo", client.Options{}, file(report, "x"))
	must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "demo", Name: "before"}))
	filter := client.AuditFilter{Actions: []string{"snapshot", "promote", "status"}}
	fromNow := must(f.host.Events(ctx, client.EventQuery{AuditFilter: filter}))

	other := client.New(f.socket, "other")
	must(other.Create(ctx, client.OpenRequest{Sandbox: "foreign"}))
	must(other.Snapshot(ctx, client.SnapshotRequest{Ref: "foreign"}))
	must(f.host.Snapshot(ctx, client.SnapshotRequest{Ref: "demo", Name: "after"}))
	must(f.host.Promote(ctx, client.PromoteRequest{Sandbox: "demo", Path: report}))
	wantCode(t, client.Refused, second(client.New(f.ownSocket("demo"), "").Status(ctx)))

	untilRefusal := func(events iter.Seq2[client.AuditRecord, error]) (all []client.AuditRecord) {
		for event, err := range events {
			if all = append(all, must(event, err)); event.Outcome == string(client.Refused) {
				break
			}
		}
		return all
	}
	want := []string{"snapshot done host default demo before", "snapshot done host default demo after",
		"promote done host default demo report /outputs/report", "status refused sandbox default demo"}
	seen := untilRefusal(fromNow)
	wantRecords(t, seen, want[1:]...)
	wantRecords(t, untilRefusal(must(f.host.Events(ctx, client.EventQuery{AuditFilter: filter, After: new(uint64(0))}))), want...)
	wantRecords(t, untilRefusal(must(f.host.Events(ctx, client.EventQuery{AuditFilter: filter, After: &seen[0].Number}))), want[2:]...)
	wantCode(t, client.NotFound, second(f.host.Events(ctx, client.EventQuery{After: new(uint64(1000))})))
}

func TestAnOpenStreamDoesNotHoldUpADrain(t *testing.T) {
	f := newFixture(t, nil)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	events := must(f.host.Events(ctx, client.EventQuery{}))
	if f.server.Drain(ctx); ctx.Err() != nil {
		t.Fatal("the drain waited for the stream")
	}
	var last error
	for _, last = range events {
	}
	if !errors.Is(last, client.Unreachable) {
		t.Errorf("the stream ended with %v", last)
	}
}
