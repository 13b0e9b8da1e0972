package runner

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/loamfs/loam/internal/mount"
)

// Try runs a command that does nothing, with an empty directory for its workspace.
func Try(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "loam-trial-")
	if err != nil {
		return fmt.Errorf("cannot try a command: %w; set TMPDIR to a writable directory", err)
	}
	defer os.Remove(dir)
	spec := Spec{Binds: []mount.Bind{{Path: workDir, Source: dir}}, UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	return Setup(ctx, spec, []string{":"}, io.Discard)
}
