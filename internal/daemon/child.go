package daemon

import (
	"fmt"
	"os"

	"github.com/loamfs/loam/fs"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/runner"
	"github.com/loamfs/loam/internal/supervisor"
)

// RunChild runs this process as one of Loam's own children, if its argv[0] names
// one. It must be called before anything else in main.
func RunChild() (status int, isChild bool) {
	var err error
	switch os.Args[0] {
	case mount.HelperName:
		return mount.RunHelper(), true
	case runner.InitName:
		return runner.RunInit(), true
	case fs.HelperName:
		err = fs.RunHelper()
	case supervisor.WorkerName:
		return runWorker(), true
	default:
		return 0, false
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1, true
	}
	return 0, true
}
