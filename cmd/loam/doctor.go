package main

import (
	"fmt"
	"strings"

	"github.com/loamfs/loam/internal/daemon"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
)

func doctor(in *invocation) error {
	if in.socket() == mount.SocketPath {
		return fault.Refused.Errorf("doctor examines the host; run it outside the sandbox")
	}
	location, err := in.location()
	if err != nil {
		return err
	}
	checks := daemon.Examine(in.ctx, location)
	var failed []string
	for _, check := range checks {
		if check.State == daemon.Failed {
			failed = append(failed, check.Name)
		}
	}
	err = in.print(map[string]any{"checks": checks}, func(p *page) {
		for _, check := range checks {
			p.row(string(check.State), check.Name, oneLine(check.Detail))
		}
	})
	if err != nil || len(failed) == 0 {
		return err
	}
	return fmt.Errorf("failed checks: %s; the report says what to do", strings.Join(failed, ", "))
}
