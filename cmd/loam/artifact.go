package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
)

func artifactCommands() []command {
	const one = "SANDBOX|ID [NAME]"
	version := &cli.IntFlag{Name: "version", Usage: "version `N`", DefaultText: "the newest"}
	choice := []cli.Flag{version, toggle("approved", "the newest approved version")}
	return slices.Concat(promoteCommands(), []command{{name: "artifact", summary: "list, read, check, approve and remove artifacts", subcommands: []command{
		{
			name: "list", operands: "[SANDBOX]", summary: "list the newest version of each artifact", example: "loam artifact list demo", action: withDaemon(listArtifacts),
			flags: []cli.Flag{option("user", "those of `USER` and of all that user's sandboxes")},
		},
		{
			name: "versions", operands: one, summary: "list an artifact's versions", example: "loam artifact versions demo report.pdf", action: onArtifact(listVersions),
			flags: []cli.Flag{&cli.IntFlag{Name: "version", Usage: "only version `N`", DefaultText: "all"}, toggle("approved", "only the approved ones")},
		},
		{
			name: "get", operands: one, summary: "write an artifact to stdout or a file; a directory is a tar file", example: "loam artifact get demo report.pdf -o report.pdf", action: withDaemon(interruptible(ofArtifact(getArtifact))),
			flags: append(slices.Clone(choice), toggle("bundle", "write a tar file that has the proof too, for \"loam verify\""),
				&cli.StringFlag{Name: "output", Aliases: []string{"o"}, Usage: "write to `FILE`"}),
		},
		{name: "show", operands: one, summary: "show a version and its provenance", example: "loam artifact show demo report.pdf", action: onArtifact(showArtifact), flags: choice},
		{name: "verify", operands: one, summary: "check a version's signature, and hash its bytes again", example: "loam artifact verify demo report.pdf", action: onArtifact(verifyArtifact), flags: choice},
		{name: "approve", operands: one, summary: "approve a version", example: "loam artifact approve demo report.pdf --version 3", action: onArtifact(approveArtifact), flags: []cli.Flag{version}},
		{
			name: "rm", operands: one, summary: "remove an artifact, or one version; no number is used again", example: "loam artifact rm demo report.pdf --version 2", action: onArtifact(removeArtifact),
			flags: []cli.Flag{&cli.IntFlag{Name: "version", Usage: "only version `N`", DefaultText: "all"}},
		},
	}}}, proofCommands())
}

// onArtifact gives an action the artifact that the operands and flags name.
func onArtifact(action func(*invocation, *client.Client, client.ArtifactRef) error) func(*invocation) error {
	return withDaemon(ofArtifact(action))
}

func ofArtifact(action func(*invocation, *client.Client, client.ArtifactRef) error) func(*invocation, *client.Client) error {
	return func(in *invocation, c *client.Client) (err error) {
		want := client.ArtifactRef{Sandbox: in.operand(0), Name: in.operand(1), Approved: in.Bool("approved")}
		if want.Name == "" {
			want.ID, want.Sandbox = want.Sandbox, ""
		}
		if want.Version, err = in.positive("version"); err != nil {
			return err
		}
		return action(in, c, want)
	}
}

func listArtifacts(in *invocation, c *client.Client) error {
	artifacts, err := c.ListArtifacts(in.ctx, client.ArtifactFilter{Sandbox: in.operand(0), User: in.String("user")})
	if err != nil {
		return err
	}
	return in.printArtifacts(artifacts)
}

func listVersions(in *invocation, c *client.Client, want client.ArtifactRef) error {
	artifacts, err := c.ArtifactVersions(in.ctx, want)
	if err != nil {
		return err
	}
	return in.printArtifacts(artifacts)
}

func (in *invocation) printArtifacts(artifacts []client.Artifact) error {
	return in.print(artifacts, func(p *page) {
		p.row("SANDBOX", "NAME", "VERSION", "SIZE", "PROMOTED", "ID")
		for _, a := range artifacts {
			p.row(a.Sandbox, a.Name, versionOf(a), size(a.Size), humanize.Time(a.Time), a.ID)
		}
	})
}

func versionOf(a client.Artifact) string {
	if a.Approved {
		return fmt.Sprintf("%d (approved)", a.Version)
	}
	return strconv.Itoa(a.Version)
}

func getArtifact(in *invocation, c *client.Client, want client.ArtifactRef) error {
	read := c.ReadArtifact
	if in.Bool("bundle") {
		read = c.ReadBundle
	}
	content, err := read(in.ctx, want)
	if err != nil {
		return err
	}
	defer content.Close()
	path := in.String("output")
	if path == "" || path == "-" {
		return in.printContent(content)
	}
	in.mustCleanUp.Store(true)
	written, err := save(path, content)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot write %q: %w; give -o another file", path, pathErr.Err)
	} else if err != nil {
		return err
	}
	return in.print(map[string]any{"path": path, "size": written}, func(p *page) { p.linef("wrote %s (%s)", plain(path), size(written)) })
}

func showArtifact(in *invocation, c *client.Client, want client.ArtifactRef) error {
	a, err := c.ShowArtifact(in.ctx, want)
	if err != nil {
		return err
	}
	return in.print(a, func(p *page) {
		p.row("name", a.Name)
		p.row("version", versionOf(a.Artifact))
		p.row("type", a.Type)
		p.row("size", size(a.Size))
		p.hashes(a.Artifact)
		a.Provenance.Observed.Producer.User = cmp.Or(a.Provenance.Observed.Producer.User, a.User)
		p.provenance(a.Provenance)
		if len(a.Files) > 0 {
			p.linef("\nfiles, as sha256sum lists them")
		}
		for _, file := range a.Files {
			p.linef("%s  %s", file.SHA256, plain(file.Path))
		}
	})
}

func (p *page) hashes(a client.Artifact) {
	p.row("id", a.ID)
	p.row("blake3", a.BLAKE3)
	p.row("sha256", a.SHA256)
}

func (p *page) provenance(of client.Provenance) {
	seen, said := of.Observed, of.Claimed
	item := func(name, value string) {
		if value != "" {
			p.row("  "+name, value)
		}
	}
	p.linef("\nobserved by Loam")
	item("time", seen.Time.Local().Format(time.DateTime))
	item("tenant", seen.Producer.Tenant)
	item("user", seen.Producer.User)
	item("sandbox", seen.Producer.Sandbox)
	item("snapshot", seen.Snapshot)
	item("path", seen.Path)
	item("transcript", counted(seen.TranscriptPosition, "entry"))
	for _, input := range seen.Inputs {
		if input.SHA256 == "" {
			item("input", input.Ref+" at snapshot "+input.Snapshot)
		} else {
			item("input", input.Ref+" with sha256 "+input.SHA256)
		}
	}
	item("policy", fmt.Sprintf("%s (%s), sha256 %s", seen.Policy.Decision, strings.Join(seen.Policy.Checks, ", "), seen.Policy.SHA256))
	if said.Type == "" && said.Model == "" && len(said.Tools)+len(said.Meta)+len(said.Inputs) == 0 {
		return
	}
	p.linef("\nclaimed by the %s", plain(seen.Producer.Via))
	item("type", said.Type)
	item("model", said.Model)
	for _, tool := range slices.Sorted(maps.Keys(said.Tools)) {
		item("tool", tool+"="+said.Tools[tool])
	}
	for _, key := range slices.Sorted(maps.Keys(said.Meta)) {
		item("meta", key+"="+said.Meta[key])
	}
	for _, input := range said.Inputs {
		item("used", input)
	}
}

func verifyArtifact(in *invocation, c *client.Client, want client.ArtifactRef) error {
	a, err := c.VerifyArtifact(in.ctx, want)
	if err != nil {
		return err
	}
	return in.print(a, func(p *page) { p.linef("version %d of %s has the bytes that were signed", a.Version, plain(a.Name)) })
}

func approveArtifact(in *invocation, c *client.Client, want client.ArtifactRef) error {
	a, err := c.ApproveArtifact(in.ctx, want)
	if err != nil {
		return err
	}
	return in.print(a, func(p *page) { p.linef("approved version %d of %s", a.Version, plain(a.Name)) })
}

func removeArtifact(in *invocation, c *client.Client, want client.ArtifactRef) error {
	removed, err := c.RemoveArtifact(in.ctx, want)
	if err != nil {
		return err
	}
	return in.print(removed, func(p *page) {
		for _, version := range removed.Versions {
			p.linef("removed version %d of %s", version, plain(removed.Name))
		}
	})
}
