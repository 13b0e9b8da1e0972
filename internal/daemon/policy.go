package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/policy"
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
