package connection

import (
	"context"
	"time"

	"github.com/loamfs/loam/fs"
	"github.com/loamfs/loam/internal/external"
)

// OpenExternal is Open for an external tree, whose directories show the time since.
func (t *Table) OpenExternal(ctx context.Context, user string, spec Spec, tree *external.Tree, since time.Time) (string, error) {
	return t.use(ctx, user, Read, spec, fs.Config{External: tree, Since: since})
}
