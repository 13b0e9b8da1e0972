package sandbox

import (
	"context"
	"fmt"
	"strings"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/runner"
	"github.com/loamfs/loam/snapshot"
)

// outputKept is how many bytes from the end of a setup's output its failure quotes.
const outputKept = 600

// beginSetup makes checkSetUp refuse a name until end is called.
func (m *Manager) beginSetup(name snapshot.Name) (end func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.settingUp[name] = true
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.settingUp, name)
	}
}

// checkSetUp refuses a sandbox that is half made, and whose name lock may be held for long.
func (m *Manager) checkSetUp(name snapshot.Name) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.settingUp[name] {
		return fault.Conflict.Errorf("the setup of sandbox %q is still running; wait for it, or interrupt the command that started it", name.Name)
	}
	return nil
}

// lockSetUp takes a name lock, but does not wait for a setup.
func (m *Manager) lockSetUp(name snapshot.Name) (unlock func(), err error) {
	if err := m.checkSetUp(name); err != nil {
		return nil, err
	}
	return m.lock(name)
}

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
	if mt.state.settings = s; !s.disposable() {
		m.warn(mt, "retain a sandbox", mt.state.history.Retain()) // Otherwise each start only looks at it.
	}
	return nil
}

// tail keeps the last bytes written to it.
type tail []byte

func (t *tail) Write(p []byte) (int, error) {
	*t = append(*t, p...)
	*t = (*t)[max(0, len(*t)-outputKept):]
	return len(p), nil
}
