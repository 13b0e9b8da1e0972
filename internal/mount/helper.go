package mount

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
)

// HelperName is the argv[0] under which the binary must call RunHelper.
const HelperName = "loam-mount"

const ownBinary = "/proc/self/exe"

type job string

const (
	jobResolve  job = "resolve"
	jobCheck    job = "check"
	jobExpose   job = "expose"
	jobExposeAt job = "expose-at"
	jobSecrets  job = "secrets"
	jobClear    job = "clear"
	jobSweep    job = "sweep"
	jobAttach   job = "attach"
)

// request goes to the helper's standard input, which keeps secrets out of its arguments.
type request struct {
	Job             job
	Home            string
	Plan            Plan
	Stages, Volumes []string
	PID             int
	Binds           []Bind
}

type answer struct {
	Exposed Exposed
	Kind    fault.Kind
	Error   string
}

func (t *Table) help(ctx context.Context, r request) (Exposed, error) {
	r.Home = t.home
	return callHelper(ctx, r)
}

func callHelper(ctx context.Context, r request) (Exposed, error) {
	input, err := json.Marshal(r)
	if err != nil {
		return Exposed{}, err
	}
	cmd := exec.CommandContext(ctx, ownBinary)
	cmd.Args = []string{HelperName}
	cmd.Stdin, cmd.Stderr = bytes.NewReader(input), os.Stderr
	// A helper that outlived its worker would race with the next worker's Sweep.
	// The signal comes when the starting thread ends, so that thread is kept.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	output, err := cmd.Output()
	var a answer
	if err == nil {
		err = json.Unmarshal(output, &a)
	}
	switch {
	case err != nil:
		return Exposed{}, fmt.Errorf("the mount helper failed to %s: %w", r.Job, err)
	case a.Error != "":
		return Exposed{}, a.Kind.Errorf("%s", a.Error)
	}
	return a.Exposed, nil
}

// RunHelper is the main function of the helper process. It returns the exit status.
func RunHelper() int {
	syscall.Umask(0o022)
	var (
		r request
		a answer
	)
	err := json.NewDecoder(os.Stdin).Decode(&r)
	if err == nil {
		a.Exposed, err = r.perform()
	}
	if err != nil {
		a.Kind, a.Error = fault.KindOf(err), err.Error()
	}
	if json.NewEncoder(os.Stdout).Encode(a) != nil {
		return 1
	}
	return 0
}

func (r request) perform() (Exposed, error) {
	t := &Table{home: r.Home}
	switch r.Job {
	case jobResolve:
		dir, err := resolveDir(r.Plan.Dir)
		return Exposed{Dir: dir}, err
	case jobCheck:
		dir, err := t.checkDir(r.Plan.Dir)
		return Exposed{Dir: dir}, err
	case jobExpose:
		return t.expose(r.Plan)
	case jobExposeAt:
		return t.show(r.Plan)
	case jobSecrets:
		return Exposed{}, t.stage(r.Plan.ID).writeSecrets(r.Plan)
	case jobClear:
		return Exposed{}, t.clear(r.Stages, r.Volumes)
	case jobSweep:
		t.abort(r.Volumes)
		return Exposed{}, t.clear(r.Stages, r.Volumes)
	case jobAttach:
		return Exposed{}, attach(r.PID, r.Binds)
	}
	return Exposed{}, errors.New("unknown job " + string(r.Job))
}
