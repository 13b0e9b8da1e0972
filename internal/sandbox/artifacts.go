package sandbox

import (
	"context"
	"errors"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// Artifacts is what a sandbox's life needs of the store of artifacts, which lies above it.
type Artifacts interface {
	// Unrecorded returns what a sandbox promoted that a state of it does not know of.
	Unrecorded(ctx context.Context, tenant, name string, at Source) ([]client.Artifact, error)
	// Fill puts the artifact of a manifest's entry into a volume of a user's new sandbox.
	Fill(ctx context.Context, tenant, user string, entry policy.Entry, volume *store.Volume, at string) error
	// Removing calls remove unless an artifact pins what would go, and returns how many versions went too.
	Removing(ctx context.Context, what Removal, remove func() error) (int, error)
}

// Removal is a sandbox, or one of its snapshots, that is about to go.
type Removal struct {
	Tenant, Sandbox string
	Snapshot        snapshot.ID
	WithArtifacts   bool
	Once            snapshot.Once
}

// UseArtifacts must be called before Start.
func (m *Manager) UseArtifacts(artifacts Artifacts) { m.artifacts = artifacts }

// turnPatience is how long a mount waits for a turn's promotions, whose cost the sandbox chooses.
const turnPatience = 5 * time.Second

func (m *Manager) unrecordedArtifacts(ctx context.Context, st *state) ([]client.Artifact, error) {
	ctx, cancel := context.WithTimeout(ctx, turnPatience)
	defer cancel()
	unrecorded, err := m.artifacts.Unrecorded(ctx, st.tenant, st.ref.Name, Source{st})
	if errors.Is(err, context.DeadlineExceeded) {
		err = errors.New(`a turn has outputs left to promote; "loam artifact list" waits for them`)
	}
	return unrecorded, err
}
