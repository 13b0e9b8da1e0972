package artifact

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"mime"
	"path"
	"strings"
	"time"

	"github.com/zeebo/blake3"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/policy"
	"github.com/loamfs/loam/snapshot"
)

const (
	maxName     = 1024
	maxType     = 255
	defaultType = "application/octet-stream"
	hashBlock   = 1 << 20
)

// Promote publishes a file of the sandbox r as the next version of an artifact.
// The artifact shares the file's chunks.
func (s *Store) Promote(ctx context.Context, tenant string, r ref.Ref, req client.PromoteRequest, limits sandbox.Limits) (a client.Artifact, err error) {
	if err := cmp.Or(checkType(req.Type), ref.CheckPairs("metadata", req.Meta)); err != nil {
		return a, err
	}
	err = s.sandboxes.Freeze(tenant, r, req.Path, func(output sandbox.Output) error {
		a = client.Artifact{ID: newID(), Sandbox: r.Name, Name: cmp.Or(req.Name, defaultName(output)), Path: strings.ToValidUTF8(output.Path, "\uFFFD"), Meta: req.Meta}
		a.Type = cmp.Or(req.Type, mime.TypeByExtension(path.Ext(a.Name)), defaultType)
		if !ref.IsText(a.Name, maxName) {
			return fault.Usage.Errorf("invalid artifact name %.140q; give --name 1 to %d bytes of printable text", a.Name, maxName)
		}
		content, err := s.content(output.State)
		if err != nil {
			return err
		}
		if err := hash(ctx, &a, content); err != nil {
			return err
		}
		// Reserved first: a crash in between leaves a spare reservation, never an artifact that nobody can find.
		if err := s.sandboxes.Reserve(tenant, sandbox.Reservation{Sandbox: r.Name, User: output.User}); err != nil {
			return err
		}
		return s.publish(tenant, output, &a, limits.Artifacts)
	})
	return a, err
}

func checkType(mediaType string) error {
	if mediaType == "" {
		return nil
	}
	if parsed, _, err := mime.ParseMediaType(mediaType); err != nil || !strings.Contains(parsed, "/") || !ref.IsText(mediaType, maxType) {
		return fault.Usage.Errorf("invalid MIME type %.140q; give one such as text/plain", mediaType)
	}
	return nil
}

// defaultName is the path below the outputs, wherever the policy put them, or else the base name.
func defaultName(output sandbox.Output) string {
	if path.Base(output.Route) == path.Base(policy.Outputs) {
		return strings.TrimPrefix(output.Path, output.Route+"/")
	}
	return path.Base(output.Path)
}

func hash(ctx context.Context, a *client.Artifact, content *io.SectionReader) error {
	b3, sha := blake3.New(), sha256.New()
	both := io.MultiWriter(b3, sha)
	block := make([]byte, min(hashBlock, content.Size()+1))
	for {
		n, err := content.Read(block)
		_, _ = both.Write(block[:n]) // Hashes never fail.
		a.Size += int64(n)
		if errors.Is(err, io.EOF) {
			break
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
	}
	a.BLAKE3, a.SHA256 = hex.EncodeToString(b3.Sum(nil)), hex.EncodeToString(sha.Sum(nil))
	return nil
}

// publish gives a its version and commits it, in one record.
func (s *Store) publish(tenant string, output sandbox.Output, a *client.Artifact, limit int) error {
	ledger, err := s.library.Ledger(tenant, output.User)
	if err != nil {
		return err
	}
	return ledger.Update(func(tx *snapshot.LedgerTx) error {
		if err := count(tx, a.Sandbox, limit); err != nil {
			return err
		}
		p := pointer{Sandbox: a.Sandbox, Name: a.Name}
		if _, err := tx.Get(newestTable, a.Sandbox, a.Name, &p); err != nil {
			return err
		}
		p.Version++
		a.Version, a.Time = p.Version, time.Now().Truncate(time.Second)
		tx.Put(versionTable, a.Sandbox, p.versionKey(), record{Artifact: *a, Content: output.State})
		tx.Put(newestTable, a.Sandbox, a.Name, p)
		tx.Put(idTable, "", a.ID, p)
		return nil
	})
}

// count adds a version to those that a sandbox promoted under a limit, if there is one.
func count(tx *snapshot.LedgerTx, name string, limit int) error {
	if limit == 0 {
		return nil
	}
	var made int
	if _, err := tx.Get(insideTable, "", name, &made); err != nil {
		return err
	}
	if made >= limit {
		return fault.Refused.Errorf("a sandbox may promote %d artifact versions from inside; promote from the host, or raise max_artifacts in the policy", limit)
	}
	tx.Put(insideTable, "", name, made+1)
	return nil
}

func newID() string {
	var id [16]byte
	_, _ = rand.Read(id[:]) // It never fails.
	return hex.EncodeToString(id[:])
}
