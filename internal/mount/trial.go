package mount

import (
	"fmt"
	"os"
)

// Try mounts a connection that nobody serves, and removes it again. It finds what Available cannot: a lack of privilege.
func Try() error {
	if err := Available(); err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "loam-trial-")
	if err != nil {
		return fmt.Errorf("cannot try a mount: %w; set TMPDIR to a writable directory", err)
	}
	defer os.Remove(dir)
	device, err := mountConnection(dir, VolumeOptions{ReadOnly: true})
	if err != nil {
		return err
	}
	_ = device.Close() // Whatever touches the mount now fails instead of waiting.
	return detach(dir)
}
