package daemon

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/supervisor"
)

// answerTimeout is how long a daemon gets to report its status.
const answerTimeout = 15 * time.Second

// State is the outcome of a Check.
type State string

// The states.
const (
	Passed State = "ok"
	Warned State = "warning" // Loam works, with less than it could.
	Failed State = "failed"
)

// A Check is one thing that Examine looked at.
type Check struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Detail ends with what to do, unless the check passed.
	Detail string `json:"detail"`
}

func (s State) because(format string, args ...any) Check {
	return Check{State: s, Detail: fmt.Sprintf(format, args...)}
}

func (c Check) named(name string) Check {
	c.Name = name
	return c
}

// verdict is for an error that names its own remedy.
func verdict(err error, otherwise string) Check {
	if err != nil {
		return Failed.because("%v", err)
	}
	return Passed.because("%s", otherwise)
}

// Examine finds what would keep this user's daemon from serving a home. It starts none, and leaves the home as it is.
func Examine(ctx context.Context, options Options) []Check {
	running, daemon := examineDaemon(ctx, options)
	checks := []Check{daemon.named("daemon"), examineKernel().named("kernel")}
	if running != nil {
		options.Home = running.Home
	}
	if err := unix.Access(options.Home, unix.R_OK); running != nil && err != nil {
		return append(checks, Warned.because("%s is another user's; run doctor as the daemon's user for the other checks", options.Home).named("disk"))
	}
	config := verdict(options.configure(), "config.toml and the policy are valid or absent")
	return append(checks,
		examineFUSE().named("fuse"),
		examineNamespaces(ctx).named("namespaces"),
		examineContainers().named("containers"),
		examineDisk(options.Home).named("disk"),
		config.named("config"),
		examineKeys(options).named("keys"),
		examineBucket(ctx, options, running).named("bucket"))
}

// examineDaemon also returns the status, if a daemon answers.
func examineDaemon(ctx context.Context, options Options) (*client.Status, Check) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	status, err := client.New(options.Socket, "").Status(ctx)
	held, _ := supervisor.Held(options.Home) // The disk's check reports a home that cannot be read.
	switch {
	case err == nil && status.Version != Version():
		return &status, Warned.because("it is version %s and this binary is %s; run \"loam daemon restart\" once its own binary is replaced", status.Version, Version())
	case err == nil:
		return &status, Passed.because("serves %s (pid %d)", status.Home, status.SupervisorPID)
	case held:
		return nil, Failed.because("one holds the home and does not answer on %s; give its --socket, or see its log", options.Socket)
	case errors.Is(err, client.Unreachable):
		return nil, Passed.because("none runs; \"loam run\" and \"loam mount\" start one")
	}
	return nil, Failed.because("%v", err)
}
