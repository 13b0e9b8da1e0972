package artifact

import (
	"context"
	"fmt"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/scan"
)

// checkNames refuses a credential in any part of a path or a name, since the proof repeats both.
func (s *Store) checkNames(names ...string) error {
	if !s.policy.Promote.ScanSecrets {
		return nil
	}
	for _, name := range names {
		if shown := scan.Redact(name); shown != name {
			return fault.Refused.Errorf("the name %.300q holds a secret; choose another, or turn off scan_secrets under [promote]", shown)
		}
	}
	return nil
}

// checkSecrets refuses a candidate with a credential in any of its files, their names or its links.
func (c *candidate) checkSecrets(ctx context.Context) error {
	for _, m := range c.members {
		findings, err := scan.File{Path: c.where(m), Volume: c.frozen.Volume, Attr: m.attr}.Secrets(ctx, 1)
		if err != nil {
			return err
		}
		if len(findings) == 0 {
			continue
		}
		first, line := findings[0], ""
		if first.Line > 0 {
			line = fmt.Sprint(" on line ", first.Line)
		}
		return fault.Refused.Errorf("%.300q holds a secret (%s%s); take it out, or turn off scan_secrets under [promote]", first.Path, first.Rule, line)
	}
	return nil
}
