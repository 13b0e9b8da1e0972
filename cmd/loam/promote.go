package main

import (
	"cmp"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
)

func promoteCommands() []command {
	claims := []cli.Flag{
		repeatable("meta", "keep `KEY=VALUE` with what is promoted"),
		repeatable("input", "record the hash of `REF`: an artifact's id, a path, REF:PATH or a REF"),
		option("model", "record that `MODEL` made it"),
		repeatable("tool", "record that `NAME=VERSION` was used"),
	}
	return []command{
		{
			name: "promote", operands: "SANDBOX PATH", summary: "publish a file, a directory, or with - stdin, as the next version of an artifact", example: "loam promote demo /outputs/report.pdf", action: withDaemon(promote),
			flags: append([]cli.Flag{
				option("name", "the artifact's `NAME`; by default the path below /outputs, else the base name"),
				option("scope", "the `SCOPE` that sees it: sandbox, user or tenant"),
				option("type", "its `MIME` type"),
			}, claims...),
		},
		{
			name: "turn", operands: "SANDBOX", summary: "end an agent's turn: snapshot, and promote each output that changed", example: "loam turn demo --label step=3", action: withDaemon(endTurn),
			flags: append([]cli.Flag{repeatable("label", "label the snapshot with `KEY=VALUE`"), waitFlag()}, claims...),
		},
	}
}

func (in *invocation) claims() (client.Claims, error) {
	meta, metaErr := ref.ParsePairs("metadata", in.StringSlice("meta"))
	tools, toolErr := ref.ParsePairs("tool", in.StringSlice("tool"))
	claims := client.Claims{Model: in.String("model"), Tools: tools, Meta: meta, Inputs: in.StringSlice("input")}
	return claims, cmp.Or(metaErr, toolErr, checkUTF8(claims.Model), checkUTF8(claims.Inputs...))
}

// checkUTF8 refuses what JSON would silently turn into other text.
func checkUTF8(texts ...string) error {
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return fault.Usage.Errorf("%.140q is not UTF-8 text; rename it, or give the directory that holds it", text)
		}
	}
	return nil
}

func promote(in *invocation, c *client.Client) error {
	req := client.PromoteRequest{Sandbox: in.operand(0), Path: in.fromHere(in.operand(1))[0], Name: in.String("name"), Type: in.String("type"), Scope: client.Scope(strings.ToLower(in.String("scope")))}
	if !slices.Contains([]client.Scope{"", client.ScopeSandbox, client.ScopeUser, client.ScopeTenant}, req.Scope) {
		return fault.Usage.Errorf("--scope cannot be %.40q; use sandbox, user or tenant", req.Scope)
	}
	claims, err := in.claims()
	if err := cmp.Or(err, checkUTF8(req.Path, req.Name, req.Type)); err != nil {
		return err
	}
	var a client.Artifact
	switch req.Claims = claims; {
	case in.operand(1) != "-":
		a, err = c.Promote(in.ctx, req)
	case req.Name == "":
		err = fault.Usage.Errorf("stdin has no name; add --name")
	default:
		a, err = c.SaveArtifact(in.ctx, client.SaveRequest{Sandbox: req.Sandbox, Name: req.Name, Scope: req.Scope, Type: req.Type, Claims: claims, Content: os.Stdin})
	}
	if err != nil {
		return err
	}
	return in.print(a, func(p *page) {
		p.promoted(a)
		p.hashes(a)
	})
}

func (p *page) promoted(a client.Artifact) {
	p.linef("promoted %s as version %d (%s)", plain(a.Name), a.Version, size(a.Size))
}

func endTurn(in *invocation, c *client.Client) error {
	labels, labelErr := ref.ParsePairs("label", in.StringSlice("label"))
	wait, waitErr := in.localOrRemote("wait")
	claims, err := in.claims()
	if err := cmp.Or(labelErr, waitErr, err); err != nil {
		return err
	}
	turn, err := c.Turn(in.ctx, client.TurnRequest{Sandbox: in.operand(0), Labels: labels, Wait: client.Wait(wait), Claims: claims})
	if err != nil {
		return err
	}
	return in.print(turn, func(p *page) {
		p.linef("turn %s", turn.Ref)
		for _, a := range turn.Artifacts {
			p.promoted(a)
		}
		for _, refusal := range turn.Refused {
			p.linef("refused %s: %s", plain(refusal.Path), oneLine(refusal.Reason))
		}
		if turn.MoreRefused > 0 {
			p.linef("refused %d more", turn.MoreRefused)
		}
		p.unmerged(turn.Unmerged)
	})
}
