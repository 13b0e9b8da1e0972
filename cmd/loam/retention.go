package main

import (
	"fmt"
	"strings"

	"github.com/loamfs/loam/client"
)

// retention prints what gc expired. A dry run names each snapshot, so that it can be looked at first.
func (p *page) retention(result client.Collected) {
	verb := "expired"
	if result.DryRun {
		verb = "would expire"
	}
	for _, e := range result.Expired {
		var what string
		switch e.Kind {
		case client.ExpiredSnapshots:
			what = counted(len(e.Snapshots), "snapshot") + " of "
		case client.ExpiredSandbox:
			what = "the idle sandbox "
		case client.ExpiredTranscript:
			what = "the transcript of "
		case client.ExpiredArtifact:
			what = fmt.Sprintf("versions %s of artifact %s of ", strings.Trim(fmt.Sprint(e.Versions), "[]"), plain(e.Artifact))
		}
		p.linef("%s %s%s in tenant %s", verb, what, plain(e.Ref), e.Tenant)
		for i := 0; result.DryRun && i < len(e.Snapshots); i++ {
			p.linef("  %s@%s", plain(e.Ref), e.Snapshots[i])
		}
	}
	for _, left := range result.Postponed {
		where := "tenant " + left.Tenant
		if left.Ref != "" {
			where = plain(left.Ref) + " in " + where
		}
		p.linef("put off expiry for %s: %s", where, oneLine(left.Reason))
	}
	if result.DryRun && len(result.Expired) > 0 {
		p.linef("the sizes below leave out what that would free")
	}
}
