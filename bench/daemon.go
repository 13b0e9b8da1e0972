package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/loamfs/loam/client"
)

// A daemon is the Loam under measurement.
type daemon struct {
	*client.Client
	binary, home, socket string
}

func newDaemon(binary, home string) daemon {
	socket := filepath.Join(home, "control.sock")
	return daemon{client.New(socket, ""), binary, home, socket}
}

func (d daemon) command(args ...string) error {
	cmd := exec.Command(d.binary, append([]string{"--home", d.home, "--socket", d.socket}, args...)...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd, err, output)
	}
	return nil
}

// peakResidentKiB adds up the high-water marks of the supervisor and the worker.
func (d daemon) peakResidentKiB(ctx context.Context) (int, error) {
	status, err := d.Status(ctx)
	if err != nil {
		return 0, err
	}
	var total int
	for _, pid := range []int{status.SupervisorPID, status.WorkerPID} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if err != nil {
			return 0, err
		}
		_, after, _ := strings.Cut(string(text), "VmHWM:")
		var peak int
		if _, err := fmt.Sscan(after, &peak); err != nil {
			return 0, fmt.Errorf("peak memory of process %d: %w", pid, err)
		}
		total += peak
	}
	return total, nil
}
