package sandbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/loamfs/loam/internal/runner"
)

// outputKept is how many bytes from the end of a setup's output its failure quotes.
const outputKept = 600

// runSetup runs the manifest's setup in a fresh sandbox, which is complete once it succeeds.
func (m *Manager) runSetup(ctx context.Context, mt *mounted, req request) error {
	ctx, done := m.interruptible(ctx)
	defer done()
	s := mt.state.settings
	spec := runner.Spec{Binds: mt.Exposed.Binds, Environ: req.SetupEnv, Env: s.Env, UID: mt.Owner.UID, GID: mt.Owner.GID, Hide: m.hidden, Image: s.Image}
	var output tail
	if err := runner.Setup(ctx, spec, req.manifest.Setup, &output); err != nil {
		if text := strings.TrimSpace(string(output)); text != "" {
			err = fmt.Errorf("%w (its output ends %q)", err, text)
		}
		return fmt.Errorf("no sandbox was made: %w", err)
	}
	s.SettingUp = false
	if err := reconfigure(mt.state.history, s, nil); err != nil {
		return err
	}
	mt.state.settings = s
	return nil
}

// tail keeps the last bytes written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-outputKept):]
	return len(p), nil
}
