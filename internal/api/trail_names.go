package api

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/audit"
	"github.com/loamfs/loam/internal/keys"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/snapshot"
)

// textField returns a request's field, or "" if it has none.
func textField(request any, name string) string {
	if request == nil {
		return ""
	}
	if field := reflect.ValueOf(request).Elem().FieldByName(name); field.Kind() == reflect.String {
		return field.String()
	}
	return ""
}

// subject leaves out a ref beyond a sandbox's reach: under that sandbox's key, it would outlast its own owner.
func (t *trail) subject(text string) audit.Subject {
	if r, err := t.caller.ref(text); err == nil {
		text = r.String()
	} else if t.caller.self != nil {
		text = ""
	}
	return audit.Subject{Ref: text}
}

func (t *trail) other(text string) {
	if subject := t.subject(text); subject.Ref != "" {
		t.entry.Others = append(t.entry.Others, subject)
	}
}

func (t *trail) override(name string, given bool) {
	if given {
		t.entry.Overrides = append(t.entry.Overrides, name)
	}
}

// prefer takes only the known values, since overrides are stored in the clear.
func (t *trail) prefer(side string) {
	t.override("prefer="+side, slices.Contains([]string{"source", "target", string(client.PreferLocal), string(client.PreferRemote)}, side))
}

// nameRequest takes from a request its names, and never its content, labels or metadata.
func (t *trail) nameRequest() {
	e, in, tenant := &t.entry, t.request, t.caller.tenant
	e.About, e.Others, e.Overrides = t.subject(cmp.Or(textField(in, "Ref"), textField(in, "Sandbox"))), nil, nil
	e.About.Name = cmp.Or(textField(in, "Name"), textField(in, "Stream"))
	if path := cmp.Or(textField(in, "Path"), textField(in, "Dir")); path != "" {
		e.About.Paths = []string{path}
	}
	switch in := in.(type) {
	case *client.OpenRequest:
		t.nameOptions(in.Options)
	case *client.MountRequest:
		t.nameOptions(in.Options)
	case *client.AttachRequest:
		t.nameOptions(in.Options)
	case *runParams:
		e.About.Ref = t.server.Sandboxes.SandboxOfRun(tenant, in.ID)
	case *client.DriveRequest:
		e.About = audit.Subject{Owner: t.server.Library.Audit().Owner(tenant, in.User), Ref: ref.Ref{Kind: ref.Drive, Name: in.Name}.String()}
		from, _ := ref.SplitPath(in.From)
		t.other(from)
	case *removeParams:
		t.override("artifacts", in.Artifacts)
		if r, err := ref.Parse(in.Ref); err == nil {
			t.server.Sandboxes.CatchUp(tenant, r)
		}
	case *client.ForkRequest:
		if e.About.Name = ""; in.User != "" && t.caller.self == nil { // The name, and a refusal's reason, are then that user's.
			e.Others = []audit.Subject{{Owner: t.server.Library.Audit().Owner(tenant, in.User), Ref: in.Name}}
		}
	case *client.RestoreRequest:
		if e.About.Paths = slices.Concat(in.Paths, texts(in.RawPaths)); in.Into != "" {
			e.About.Ref = t.subject(in.Into).Ref
			t.other(in.Ref)
		}
	case *client.MergeRequest:
		t.wanted, e.About = !in.DryRun, t.subject(in.Target)
		e.About.Paths = slices.Concat(in.Paths, texts(in.RawPaths))
		t.other(in.Source)
		t.prefer(in.Prefer)
	case *client.SyncRequest:
		t.wanted = in.Prefer != ""
		t.prefer(string(in.Prefer))
	case *client.ArtifactRef:
		t.nameArtifact(*in)
	case *ArtifactParams:
		t.nameArtifact(client.ArtifactRef(*in))
	case *artifactGetParams:
		t.nameArtifact(client.ArtifactRef(in.ArtifactParams))
	case *client.EraseRequest:
		t.nameErasure(in)
	case *client.CollectRequest:
		t.wanted = !in.DryRun
	case *client.CheckRequest:
		t.wanted = in.Repair
		t.override("repair", in.Repair)
	}
}

func texts(raw [][]byte) (all []string) {
	for _, each := range raw {
		all = append(all, string(each))
	}
	return all
}

func (t *trail) nameOptions(o client.Options) {
	if o.User != "" { // For a sandbox that does not come to be.
		t.entry.About.Owner = t.server.Library.Audit().Owner(t.caller.tenant, o.User)
	}
	t.override("force", o.Force)
	t.other(o.From)
	for _, drive := range o.Drives {
		t.other(ref.Ref{Kind: ref.Drive, Name: drive.Name, Snapshot: drive.Snapshot}.String())
	}
}

func (t *trail) nameArtifact(want client.ArtifactRef) {
	about := &t.entry.About
	if about.Artifact, about.Version = want.ID, want.Version; about.Ref == "" && t.caller.self == nil {
		about.Owner = snapshot.ID(want.ID).Owner()
	}
}

// nameErasure keeps who asked for it under the tenant's key, unless that would keep the user's name.
func (t *trail) nameErasure(req *client.EraseRequest) {
	e, log := &t.entry, t.server.Library.Audit()
	t.wanted = req.Yes && !req.DryRun
	e.About.Owner, e.ClaimsOwner = log.Owner(t.caller.tenant, req.User), log.Owner(t.caller.tenant, "")
	if req.User != "" && strings.Contains(e.Actor, req.User) {
		e.Actor = ""
	}
}

// did takes a handler's result, which after a failure may be partial or zero.
func (t *trail) did(out any) {
	if !t.wanted {
		return
	}
	about := &t.entry.About
	switch out := out.(type) {
	case client.Mount:
		about.Snapshot = out.Snapshot
	case client.RunStarted:
		about.Snapshot = out.Mount.Snapshot
	case client.Unmounted:
		about.Snapshot = snapshotOf(out.Snapshot)
	case client.Taken:
		about.Snapshot = out.ID
	case client.Forked:
		t.didFork(out)
	case client.Restored:
		about.Snapshot = snapshotOf(out.Undo)
	case client.Imported:
		about.Snapshot = snapshotOf(out.Undo)
	case client.Merged:
		if about.Snapshot = snapshotOf(out.Undo); out.Undo == "" && len(out.Conflicts) > 0 {
			t.entry.Outcome = string(client.Conflict)
		}
	case client.Artifact:
		if out.ID != "" {
			describeArtifact(about, out)
		}
	case client.RemovedArtifact:
		about.Name = cmp.Or(out.Name, about.Name)
	case client.Erased:
		if owner, err := strconv.ParseUint(out.Owner, 16, 64); err == nil { // This host may not have had the key.
			about.Owner = keys.Owner(owner)
		}
		t.entry.ClaimsOwner = cmp.Or(t.entry.ClaimsOwner, t.server.Library.Audit().Owner(t.caller.tenant, "")) // Nor the tenant's.
	case client.Turn:
		t.didTurn(out)
	}
}

// snapshotOf takes an id, or a full ref.
func snapshotOf(text string) string { return text[strings.LastIndexByte(text, '@')+1:] }

func describeArtifact(subject *audit.Subject, a client.Artifact) {
	subject.Artifact, subject.Name, subject.Version, subject.Snapshot = a.ID, a.Name, a.Version, a.Snapshot
	// The ref decides whose key the subject is under. Only an artifact that reserves the name has the same owner as that.
	if subject.Ref == "" && a.Scope == client.ScopeSandbox {
		subject.Ref = a.Sandbox
	}
}

// didFork gives each fork a record.
func (t *trail) didFork(out client.Forked) {
	e := &t.entry
	e.About.Snapshot = snapshotOf(out.From)
	t.own(&e.About)
	for i, name := range out.Names {
		made := []audit.Subject{{Ref: name, Owner: e.About.Owner}}
		if t.own(&made[0]); i == 0 {
			e.Others = made
		} else {
			t.more = append(t.more, audit.Entry{Action: e.Action, Outcome: client.Done, About: e.About, Others: made})
		}
	}
}

// didTurn records each output as if it had been promoted alone.
func (t *trail) didTurn(out client.Turn) {
	about := &t.entry.About
	about.Snapshot = out.Snapshot
	t.own(about)
	for _, a := range out.Artifacts {
		promoted := audit.Entry{Action: "promote", Outcome: client.Done, About: *about}
		promoted.About.Paths = []string{a.Path}
		describeArtifact(&promoted.About, a)
		t.more = append(t.more, promoted)
	}
	for _, refusal := range out.Refused {
		refused := audit.Entry{Action: "promote", Outcome: string(client.Refused), Reason: refusal.Reason, About: *about}
		refused.About.Paths = []string{refusal.Path}
		t.more = append(t.more, refused)
	}
}
