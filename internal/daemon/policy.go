package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/supervisor"
)

// policyNote is the file in the home that holds the last path given with --policy.
const policyNote = "policy.path"

// choosePolicy settles which policy file is in force, and checks it: the flag's,
// else the one that the home remembers, else that of config.toml.
func (o *Options) choosePolicy(configured string) error {
	if o.RememberPolicy = o.Policy != ""; o.RememberPolicy {
		_, err := o.loadPolicy()
		return err
	}
	note := disk.At(o.Home).Path(policyNote)
	text, err := os.ReadFile(note)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	remembered := strings.TrimSuffix(string(text), "\n")
	o.Policy = cmp.Or(remembered, configured)
	if _, err = o.loadPolicy(); err != nil && remembered != "" {
		return fmt.Errorf("%w (the home remembers this policy; to forget it, delete %q)", err, note)
	}
	return err
}

// rememberPolicy is for a daemon that has the home, so that a refused start changes nothing.
func (o Options) rememberPolicy() error {
	if !o.RememberPolicy {
		return nil
	}
	return disk.At(o.Home).Publish(policyNote, []byte(o.Policy+"\n"))
}

func (o Options) loadPolicy() (*policy.Policy, error) {
	if o.Policy == "" {
		return policy.Default(), nil
	}
	return policy.Load(o.Policy)
}

// loadPolicy reads the policy file. If it was spoilt or removed since the last
// worker read it, the text from then serves, so that the mounts go on.
func (w *worker) loadPolicy(lastGood []byte) (*policy.Policy, error) {
	rules, err := w.options.loadPolicy()
	if err != nil && lastGood != nil {
		w.log.Error("keep the policy in force, since its file cannot be used", "error", err)
		return policy.Parse(w.options.Policy, lastGood)
	}
	if err != nil || w.options.Policy == "" {
		return rules, err
	}
	text, err := os.ReadFile(w.options.Policy)
	if err != nil {
		return nil, err
	}
	return rules, w.supervisor.Deposit(policyDeposit, supervisor.Item{Data: text})
}
