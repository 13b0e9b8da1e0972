package artifact

import (
	"context"
	"encoding/json"
	"io"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/proof"
	"github.com/loamfs/loam/store"
)

// The files of a record's volume.
const (
	contentPath  = store.ExtractedFile
	manifestPath = "manifest"
)

// File is bytes to hand out, with a name and a type to save them under.
type File struct {
	Name, Type string
	Tag        string // Differs whenever the bytes do.
	Content    *io.SectionReader
	Of         client.Artifact
}

func (s *Store) reader(state store.State, path string) (*io.SectionReader, error) {
	volume := s.library.View(state)
	attr, err := volume.Resolve(path, false)
	return volume.Reader(attr), err
}

// subjectName is what an artifact's bytes are called as a file.
func subjectName(a *client.Artifact) string {
	_, name := splitName(a.Name)
	if a.Directory {
		name += ".tar"
	}
	return name
}

// Open returns the bytes of a version.
func (s *Store) Open(ctx context.Context, c Caller, want client.ArtifactRef) (File, error) {
	_, file, err := s.open(ctx, c.Tenant, want)
	return file, err
}

// Bundle returns the bytes of a version together with their proof.
func (s *Store) Bundle(ctx context.Context, c Caller, want client.ArtifactRef) (File, error) {
	r, file, err := s.open(ctx, c.Tenant, want)
	if err != nil {
		return file, err
	}
	file.Name, file.Type = file.Name+".bundle.tar", tarType
	file.Content, err = proof.Bundle(r.Proof, subjectName(&r.Artifact), file.Content)
	return file, err
}

func (s *Store) open(ctx context.Context, tenant string, want client.ArtifactRef) (*record, File, error) {
	_, r, err := s.locate(ctx, tenant, want)
	if err != nil {
		return nil, File{}, err
	}
	content, err := s.reader(r.Content, contentPath)
	return r, File{Name: proof.FileName(subjectName(&r.Artifact)), Type: r.Artifact.Type, Tag: r.Artifact.ID, Content: content, Of: r.Artifact}, err
}

// Show returns a version with its provenance, and a directory's manifest.
func (s *Store) Show(ctx context.Context, c Caller, want client.ArtifactRef) (client.ArtifactDetail, error) {
	_, r, err := s.locate(ctx, c.Tenant, want)
	if err != nil {
		return client.ArtifactDetail{}, err
	}
	detail := client.ArtifactDetail{Artifact: s.describe(c, r), Proof: r.Proof}
	statement, err := s.statement(c.Tenant, r)
	if err == nil {
		err = json.Unmarshal(statement.Predicate, &detail.Provenance)
	}
	if err != nil || !r.Artifact.Directory {
		return detail, err
	}
	manifest, err := s.reader(r.Content, manifestPath)
	if err != nil {
		return detail, err
	}
	err = json.NewDecoder(manifest).Decode(&detail.Files)
	return detail, err
}

func (s *Store) statement(tenant string, r *record) (proof.Statement, error) {
	key, err := s.library.SigningKey(tenant)
	if err != nil {
		return proof.Statement{}, err
	}
	return proof.PublicKeyOf(key).Open(r.Proof)
}

// Verify checks a version's signature, and its stored bytes against the signed hashes.
func (s *Store) Verify(ctx context.Context, c Caller, want client.ArtifactRef) (client.Artifact, error) {
	r, file, err := s.open(ctx, c.Tenant, want)
	if err != nil {
		return client.Artifact{}, err
	}
	a := s.describe(c, r)
	statement, err := s.statement(c.Tenant, r)
	if err != nil {
		return a, err
	}
	digest, err := proof.Hash(ctx, file.Content, file.Content.Size())
	if err == nil && (digest != statement.Subject[0].Digest || digest != proof.Digest{BLAKE3: a.BLAKE3, SHA256: a.SHA256}) {
		err = fault.Damaged.Errorf("version %d of %q does not have the bytes that were signed; promote it again", a.Version, a.Name)
	}
	return a, err
}
