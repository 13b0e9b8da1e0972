package main

import (
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/internal/daemon"
)

const manualStart = `.SH SYNOPSIS
.B loam
.I COMMAND
.RI [ ARGUMENT ...]
.RI [ FLAG ...]
.SH DESCRIPTION
Loam gives each sandbox a
.IR /workspace ,
.I /memories
and
.I /outputs
that can be snapshotted, forked and rewound.
Flags may stand before or after arguments.
.PP
A
.I REF
is the live state of
.IR SANDBOX ,
.BI drive/ NAME
or
.BI memories/ USER\fR.
With
.BI @ SNAPSHOT
it is a snapshot: a name, an id,
.BR latest ,
.BI latest\(ti N\fR,
.B turn
or
.BI turn\(ti N\fR.
.I REF:PATH
names a file as the sandbox sees it.
Inside a sandbox,
.B self
is that sandbox.
.SH GLOBAL FLAGS
`

const manualEnd = `.SH EXIT STATUS
0 done; 1 any other failure; 2 usage; 3 not found; 4 conflict; 5 refused by policy; 6 damaged data;
7 the daemon or the bucket is unreachable; 130 interrupted.
.B run
exits with the status of its command.
.SH FILES
These are in the home.
.TP
.I keys/master
Nothing can be read without it, or with a bucket without the key file. Back it up.
.TP
.I config.toml
The flags of
.BR "loam daemon" .
.TP
.I daemon.log
The log of a detached daemon.
`

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "~", `\(ti`, "`", `\(ga`)

// roff makes a line of text show as it is.
func roff(text string) string { return `\&` + roffEscapes.Replace(text) }

func printManual(in *invocation) error {
	root := rootCommand()
	var p page
	p.linef(".TH LOAM 1 \"\" \"loam %s\"\n.nh\n.ad l\n.SH NAME\nloam \\- %s", roffEscapes.Replace(daemon.Version()), root.summary)
	p.WriteString(manualStart)
	p.manualFlags(globalFlags())
	p.linef(".SH COMMANDS")
	p.manualEntry(root.name, root)
	p.WriteString(manualEnd)
	return in.printText("manual", p.String())
}

func (p *page) manualEntry(path string, c command) {
	if c.action != nil {
		p.linef(".SS %s", roff(strings.TrimSpace(path+" "+c.synopsis())))
		p.linef("%s\n.PP\nExample:\n.B %s", roff(strings.ToUpper(c.summary[:1])+c.summary[1:]+"."), roff(c.example))
		p.manualFlags(c.flags)
	}
	for _, sub := range c.visibleCommands() {
		p.manualEntry(path+" "+sub.name, sub)
	}
}

func (p *page) manualFlags(flags []cli.Flag) {
	for _, flag := range flags {
		spelling, meaning, _ := strings.Cut(flag.String(), "\t")
		p.linef(".TP\n.B %s\n%s", roff(strings.TrimSpace(spelling)), roff(meaning))
	}
}
