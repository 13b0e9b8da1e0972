package main

import (
	"testing"

	"github.com/loamfs/loam/client"
)

func TestADryRunNamesAllThatWouldExpire(t *testing.T) {
	var p page
	p.retention(client.Collected{
		DryRun: true,
		Expired: []client.Expired{
			{Kind: client.ExpiredSnapshots, Tenant: "acme", Ref: "demo", Snapshots: []string{"6f1c"}},
			{Kind: client.ExpiredTranscript, Tenant: "acme", Ref: "demo"},
			{Kind: client.ExpiredArtifact, Tenant: "acme", Ref: "demo", Artifact: "report", Versions: []int{1, 3}},
			{Kind: client.ExpiredSandbox, Tenant: "acme", Ref: "old"},
		},
		Postponed: []client.Postponed{{Tenant: "acme", Ref: "origin", Reason: "it has forks"}, {Tenant: "other", Reason: "it is damaged"}},
	})
	const want = `would expire 1 snapshot of demo in tenant acme
  demo@6f1c
would expire the transcript of demo in tenant acme
would expire versions 1 3 of artifact report of demo in tenant acme
would expire the idle sandbox old in tenant acme
put off expiry for origin in tenant acme: it has forks
put off expiry for tenant other: it is damaged
the sizes below leave out what that would free
`
	if p.String() != want {
		t.Errorf("got:\n%s", p.String())
	}
}
