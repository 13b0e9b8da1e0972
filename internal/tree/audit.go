package tree

import (
	"context"

	"github.com/loamfs/loam/cas"
)

// Loss is a range of keys whose entries are lost, or one key whose blob is.
type Loss struct {
	// To is the first key after the range, and empty at the tree's end.
	From, To string
	Blob     bool
}

// Audit returns what is lost of a tree, in order. It skips the subtrees that are known to be
// whole. Once ctx has ended, neither its result nor the audit means anything.
func (f *Forest) Audit(ctx context.Context, audit *cas.Audit, root cas.Ref) []Loss {
	if root.IsZero() {
		return nil
	}
	return f.audit(ctx, audit, root, Loss{}, nil)
}

func (f *Forest) audit(ctx context.Context, audit *cas.Audit, ref cas.Ref, keys Loss, losses []Loss) []Loss {
	if audit.Whole(ref) || ctx.Err() != nil {
		return losses
	}
	if !audit.Sound(ref) {
		return append(losses, keys)
	}
	n, err := f.read(ref)
	if err != nil {
		audit.Lose(ref, err)
		return append(losses, keys)
	}
	before := len(losses)
	for i := range n.slots {
		entry := n.entry(i)
		below := Loss{From: entry.Key, To: keys.To, Blob: n.level == 0}
		if i+1 < len(n.slots) {
			below.To = n.key(i + 1)
		}
		if n.level > 0 {
			losses = f.audit(ctx, audit, entry.Ref, below, losses)
		} else if !entry.Ref.IsZero() && !audit.Sound(entry.Ref) {
			losses = append(losses, below)
		}
	}
	if len(losses) == before {
		audit.Vouch(ref)
	}
	return losses
}
