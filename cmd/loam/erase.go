package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

func eraseCommand() command {
	return command{
		name: "erase", summary: "remove a user or the tenant from every host and the bucket, for good",
		example: "loam erase --user ann@example.org --dry-run", action: withDaemon(erase),
		flags: []cli.Flag{
			option("user", "erase the user `U`"), toggle("whole-tenant", "erase the tenant with all its users"),
			toggle("yes", "do it; nothing can undo it"), toggle("dry-run", "list what would go, and change nothing"),
			option("receipt", "write the signed receipt to the new `FILE`: erasure-OWNER.json by default, and with --json none"),
		},
	}
}

func erase(in *invocation, c *client.Client) error {
	user, err := in.user()
	if err != nil {
		return err
	}
	req, path := client.EraseRequest{User: user, WholeTenant: in.Bool("whole-tenant"), Yes: in.Bool("yes"), DryRun: in.Bool("dry-run")}, in.String("receipt")
	if path != "" && req.DryRun {
		return fault.Usage.Errorf("a dry run has no receipt; leave out --receipt")
	}
	// There is only one receipt, so a file that cannot be made must stop the erasure.
	if path != "" {
		if err := writeNew(path, nil); err != nil {
			return err
		}
		_ = os.Remove(path) // If it stays, the receipt is printed.
	}
	result, err := c.Erase(in.ctx, req)
	if err != nil {
		return err
	}
	if path == "" && !req.DryRun && !in.Bool("json") {
		path = "erasure-" + result.Owner + ".json"
	}
	var unsaved error
	receipt, err := json.MarshalIndent(result, "", "  ")
	if path != "" && err == nil {
		unsaved = writeNew(path, append(receipt, '\n'))
	}
	return cmp.Or(err, in.print(result, func(p *page) {
		if p.erasure(result.Erasure); unsaved != nil {
			p.linef("\n%s", escapeControls(string(receipt)))
		} else if path != "" {
			p.linef("\nthe signed receipt is in %s", plain(path))
		}
	}), explainUnsaved(unsaved))
}

func explainUnsaved(err error) error {
	if err == nil {
		return nil
	}
	return fault.Other.Errorf("the erasure is done, and its receipt is printed above; %v", err)
}

func writeNew(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = file.Write(content)
		err = errors.Join(err, file.Sync(), file.Close())
	}
	if errors.Is(err, fs.ErrExist) {
		return fault.Conflict.Errorf("%.300q exists already; give the receipt another name", path)
	} else if cause, ok := errors.AsType[*fs.PathError](err); ok {
		return fault.Usage.Errorf("cannot write the receipt to %.300q: %w", path, cause.Err)
	}
	return err
}

func (p *page) erasure(e client.Erasure) {
	verb, whom, gone := "erased", "the whole tenant "+e.Tenant, e.Removed
	if e.DryRun {
		verb = "would erase"
	}
	if e.User != "" {
		whom = fmt.Sprintf("user %s of tenant %s", plain(e.User), e.Tenant)
	}
	p.linef("%s %s (owner %s)\n", verb, whom, plain(e.Owner))
	for _, mount := range gone.Mounts {
		p.row("mount", mount)
	}
	for _, r := range gone.Refs {
		parts := counted(r.Snapshots, "snapshot")
		if r.Transcript {
			parts += ", a transcript"
		}
		p.row("files", fmt.Sprintf("%s (%s)", r.Ref, parts))
	}
	for _, a := range gone.Artifacts {
		p.row("artifact", fmt.Sprintf("%s version %d", a.Name, a.Version))
	}
	p.linef("records\t%s, %s, %s", counted(gone.Keys, "key"), counted(gone.ArtifactVersions, "artifact version"), counted(gone.Operations, "operation"))
	p.linef("home\t%s of %s, %s of cache, %s, %s, %s", counted(gone.Packs, "pack"), size(gone.PackBytes), size(gone.CacheBytes),
		counted(gone.Streams, "stream"), counted(gone.Journals, "journal"), counted(gone.IndexEntries, "index entry"))
	if gone.Objects > 0 {
		p.linef("bucket\t%s of %s", counted(gone.Objects, "object"), size(gone.ObjectBytes))
	}
	for _, host := range gone.Hosts {
		p.row("host", host)
	}
	p.linef("\nOUT OF REACH\tNAME\tWHY")
	for _, u := range e.Unreached {
		p.row(u.Kind, orDash(u.Name), u.Detail)
	}
}
