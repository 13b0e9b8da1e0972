package artifact

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/internal/scan"
	"github.com/loamfs/loam/snapshot"
)

// A turn commits in the record of its snapshot, on the sandbox's stream, which also says what was asked.
// Its artifacts follow from that alone, so whoever next needs them can publish what a crash left out.
const (
	turnTable     = "turn"          // on the sandbox's stream: its last turn
	finishedTable = "turn finished" // on its user's ledger, by sandbox id: the id of the last turn that has all its artifacts
)

const (
	maxOutputs = 10_000
	// maxRefusals and batchSize keep a receipt within one fact, and a batch within one record.
	maxRefusals = 100
	batchSize   = 64
	// maxQueued is how many turns wait out an outage. The oldest beyond them promote nothing.
	maxQueued = 100
)

type turn struct {
	Origin   origin        `cbor:"1,keyasint"`
	Snapshot snapshot.ID   `cbor:"2,keyasint"`
	Excluded []string      `cbor:"3,keyasint,omitempty"` // Outputs that the snapshot left out.
	Once     snapshot.Once `cbor:"4,keyasint,omitempty"`
	Queued   []turn        `cbor:"30,keyasint,omitempty"` // Earlier ones that an outage kept from finishing.
}

// An outcome is what a turn did.
type outcome struct {
	Snapshot  snapshot.ID      `cbor:"1,keyasint"`
	Artifacts []string         `cbor:"2,keyasint,omitempty"`
	Refused   []client.Refusal `cbor:"3,keyasint,omitempty"`
	Unlisted  int              `cbor:"4,keyasint,omitempty"` // Refusals past maxRefusals.
	Position  int64            `cbor:"5,keyasint,omitempty"` // Of the transcript.
	unmerged  []string
}

// Turn snapshots the sandbox r, and promotes each of its outputs that differs from its newest version.
func (s *Store) Turn(ctx context.Context, c Caller, r ref.Ref, req client.TurnRequest) (ended client.Turn, err error) {
	if r.Snapshot != "" {
		return ended, fault.Usage.Errorf("%q is a snapshot already; leave out the @ to end a turn", r)
	}
	if err := cmp.Or(ref.CheckPairs("label", req.Labels), checkClaims(req.Claims)); err != nil {
		return ended, err
	}
	err = s.holding(ctx, c.Tenant, r.Name, func(p producer) error {
		outage := s.finishTurns(ctx, p)
		if outage != nil && !s.isOutage(outage) {
			return outage
		}
		done, found, err := snapshot.Recall[outcome](c.Limits.Once, p.personal)
		if !found && err == nil {
			done, err = s.endTurn(ctx, c, p, req, outage)
		}
		if err != nil {
			return err
		}
		records, err := loadAll(p.personal, done.Artifacts)
		ended = client.Turn{
			Snapshot: string(done.Snapshot), Ref: r.At(string(done.Snapshot)).String(), TranscriptPosition: done.Position,
			Artifacts: s.describeAll(c, records), Refused: append([]client.Refusal{}, done.Refused...), MoreRefused: done.Unlisted, Unmerged: done.unmerged,
		}
		sortByName(ended.Artifacts)
		return err
	})
	return ended, err
}

func (s *Store) endTurn(ctx context.Context, c Caller, p producer, req client.TurnRequest, outage error) (outcome, error) {
	source, err := s.sourceOf(p, "")
	if err != nil {
		return outcome{}, err
	}
	defer source.Close()
	release, err := source.History().Claim()
	if err != nil {
		return outcome{}, err
	}
	defer release()
	t := turn{Once: c.Limits.Once}
	var unmerged []string
	if outage == nil {
		unmerged = source.Glance()
	} else if t.Queued, err = s.unfinished(p); err != nil {
		return outcome{}, err
	}
	// A retry under the same key is the turn that is queued already.
	if i := slices.IndexFunc(t.Queued, func(queued turn) bool { return queued.Once == t.Once }); i >= 0 && t.Once != "" {
		return outcome{}, s.queue(p, t.Queued[i], outage)
	}
	t.Queued = t.Queued[max(0, len(t.Queued)-maxQueued+1):]
	if t.Origin, err = s.originOf(ctx, c, source, req.Claims); err != nil {
		return outcome{}, err
	}
	t.Origin.Turn = ref.NewID()
	dirs := source.OutputDirs()
	// IfChanged makes a retry with no key find the turn that it repeats.
	err = source.Take(snapshot.Request{
		Reason: snapshot.ReasonTurn, Labels: req.Labels, IfChanged: true, Limit: c.Limits.Snapshots,
		Also: func(tx *snapshot.LedgerTx, taken *snapshot.Snapshot) {
			t.Snapshot = taken.ID
			for _, file := range taken.Excluded {
				if len(t.Excluded) < maxRefusals && slices.ContainsFunc(dirs, func(dir string) bool { return strings.HasPrefix(file, dir+"/") }) {
					t.Excluded = append(t.Excluded, file[:min(len(file), maxName)])
				}
			}
			tx.Put(turnTable, "", "", t)
		},
	})
	if err != nil {
		return outcome{}, err
	}
	if outage != nil {
		return outcome{}, s.queue(p, t, outage)
	}
	done, err := s.promoteOutputs(ctx, &promotion{producer: p, source: source, origin: t.Origin}, t)
	if done.unmerged = unmerged; s.isOutage(err) {
		err = s.queue(p, t, err)
	}
	return done, err
}

// promoteOutputs can be repeated after any failure: what it has published no longer differs.
func (s *Store) promoteOutputs(ctx context.Context, p *promotion, t turn) (outcome, error) {
	position, err := p.source.TranscriptPosition()
	done := outcome{Snapshot: t.Snapshot, Position: position}
	if err != nil {
		return done, err
	}
	for _, file := range t.Excluded {
		_ = done.refuse(file, sandbox.ErrExcluded(scan.Redact(file))) // A refusal is always noted.
	}
	files, err := p.source.Outputs(maxOutputs)
	if err := done.refuse(p.source.OutputDirs()[0], err); err != nil {
		return done, err
	}
	room, err := p.room(p.origin.Limit)
	if err != nil {
		return done, err
	}
	before, err := p.lastFinished(p.personal)
	if err != nil {
		return done, err
	}
	var batch []*candidate
	publish := func(last bool) error {
		earlier := slices.Clip(done.Artifacts)
		_, err := s.publish(p, client.ScopeSandbox, batch, func(tx *snapshot.LedgerTx, made []*record) error {
			if now, err := p.lastFinished(tx); err != nil || now != before {
				return cmp.Or(err, errElsewhere)
			}
			done.Artifacts = earlier // The update may run again.
			for _, r := range made {
				done.Artifacts = append(done.Artifacts, r.Artifact.ID)
			}
			if last {
				tx.Put(finishedTable, "", string(p.id), t.Origin.Turn)
				t.Once.Note(tx, done)
			}
			return nil
		})
		batch = nil
		return err
	}
	taken := map[string]bool{}
	for _, file := range files {
		if len(batch) == batchSize {
			if err := publish(false); err != nil {
				return done, err
			}
		}
		c, newest, err := s.compareOutput(ctx, p, file, taken)
		switch {
		case err != nil:
		case c == nil && newest.Turn == t.Origin.Turn:
			done.Artifacts = append(done.Artifacts, newest.Artifact.ID)
		case c == nil:
		case room == 0:
			err = errNoRoom(p.origin.Limit)
		default:
			if err = s.judge(ctx, p.producer, c, ""); err == nil {
				batch, room = append(batch, c), room-1
			}
		}
		if err := cmp.Or(done.refuse(file, err), ctx.Err()); err != nil {
			return done, err
		}
	}
	err = publish(true)
	return done, err
}

// compareOutput returns an output as a candidate, or else the newest version, which it equals. It adds its name to those taken.
func (s *Store) compareOutput(ctx context.Context, p *promotion, file string, taken map[string]bool) (*candidate, *record, error) {
	name, err := defaultName(p.source, file)
	if err := cmp.Or(s.checkNames(file), err, checkName(name)); err != nil {
		return nil, nil, err
	}
	if taken[name] {
		return nil, nil, fault.Refused.Errorf("another output has the name %.300q; rename one of them", name)
	}
	taken[name] = true
	frozen, err := p.source.Freeze(file)
	if err != nil {
		return nil, nil, err
	}
	if frozen.Attr.IsDir() {
		return nil, nil, fault.Refused.Errorf("%.300q is a symbolic link to a directory, which a turn does not follow; promote it by itself", file)
	}
	c, err := s.candidateOf(frozen, name)
	if err != nil {
		return nil, nil, err
	}
	newest, err := p.shelf(client.ScopeSandbox).version(name, 0)
	if newest == nil || newest.Artifact.Size != frozen.Attr.Size {
		return c, nil, err
	}
	if newest.Layout != c.layout {
		if err := s.measure(ctx, p.producer, c); err != nil || c.digest.BLAKE3 != newest.Artifact.BLAKE3 {
			return c, nil, err
		}
	}
	return nil, newest, nil
}

// refuse notes an error that lies with an output, and so would come again. It returns any other.
func (o *outcome) refuse(file string, err error) error {
	if !slices.Contains([]fault.Kind{fault.Refused, fault.Usage, fault.NotFound, fault.Damaged}, fault.KindOf(err)) {
		return err
	}
	if len(o.Refused) == maxRefusals {
		o.Unlisted++
		return nil
	}
	o.Refused = append(o.Refused, client.Refusal{Path: strings.ToValidUTF8(fmt.Sprintf("%.500s", scan.Redact(file)), "\uFFFD"), Reason: fmt.Sprintf("%.1000s", err)})
	return nil
}
