package main

import (
	"fmt"
	"strings"

	"github.com/loamfs/loam/internal/daemon"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
)

func setupCommands() []command {
	return []command{
		{name: "doctor", summary: "check the host, the home and the bucket, and say how to fix them", example: "loam doctor", action: doctor},
		{name: "completion", operands: "bash|zsh|fish", summary: "print the script that completes commands, sandboxes and snapshots", example: "loam completion bash", action: printCompletion},
		{name: "__complete", hidden: true, runsCommand: true, summary: "list what the last word could be, for those scripts", example: "loam __complete -- restore demo@", action: complete},
		{name: "man", summary: "print the manual page, for man -l -", example: "loam man", action: printManual},
	}
}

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
