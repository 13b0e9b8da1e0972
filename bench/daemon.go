package main

import (
	"context"
	"errors"
	"path/filepath"
	"syscall"
	"time"

	"github.com/loamfs/loam/client"
)

// memoryLimit is the most that the daemon may hold resident, whatever the work.
const memoryLimit = 512 * mib

// A daemon is the Loam under measurement, with default settings and a home of its own.
type daemon struct {
	*client.Client
	binary, home, socket string
	flags, env           []string // of its start
	scratch              *scratch
	supervisor           int     // zero while stopped
	earlierPeak          float64 // of the workers that restarts have ended
}

func (b *bench) startDaemon(ctx context.Context, s *scratch) (*daemon, error) {
	return b.startDaemonWith(ctx, s, nil)
}

func (b *bench) startDaemonWith(ctx context.Context, s *scratch, env []string, flags ...string) (*daemon, error) {
	d := &daemon{binary: b.binary, home: s.path("home"), socket: s.path("home/control.sock"), flags: flags, env: env, scratch: s}
	d.Client = client.New(d.socket, "")
	s.onRemove(d.stop)
	return d, d.start(ctx)
}

// startSandbox starts a daemon with one mounted sandbox, and returns its workspace.
func (b *bench) startSandbox(ctx context.Context, s *scratch, name string) (*daemon, string, error) {
	d, err := b.startDaemon(ctx, s)
	if err != nil {
		return nil, "", err
	}
	workspace, err := d.mount(ctx, name)
	return d, workspace, err
}

// control runs "loam daemon". Ctrl-C does not stop it halfway, which would lose track of the daemon.
func (d *daemon) control(args ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	return shell{env: d.env}.run(ctx, d.binary, append([]string{"--home", d.home, "--socket", d.socket, "daemon"}, args...)...)
}

func (d *daemon) start(ctx context.Context) error {
	if err := d.control(append([]string{"--detach"}, d.flags...)...); err != nil {
		return err
	}
	status, err := d.Status(context.WithoutCancel(ctx))
	if err != nil {
		return errors.Join(err, d.control("stop"))
	}
	d.supervisor = status.SupervisorPID
	return ctx.Err()
}

func (d *daemon) stop() error {
	if d.supervisor == 0 {
		return nil
	}
	err := d.control("stop")
	if err != nil {
		members, _ := family(d.supervisor) // None, if the supervisor is gone.
		for _, p := range members {
			_ = syscall.Kill(p.pid, syscall.SIGKILL) // It may have ended with its parent.
		}
	}
	d.supervisor = 0
	return err
}

// restart empties the daemon's caches. The old worker's memory is watched to its end, since it
// seals what is outstanding on its way out.
func (d *daemon) restart() error {
	members, err := family(d.supervisor)
	if err != nil {
		return err
	}
	done := make(chan error)
	go func() { done <- d.control("restart") }()
	for {
		d.earlierPeak = max(d.earlierPeak, memory(members, residentPeak))
		select {
		case err := <-done:
			return err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func (d *daemon) mount(ctx context.Context, sandbox string) (workspace string, err error) {
	dir := d.scratch.path("mount-" + sandbox)
	_, err = d.Mount(ctx, client.MountRequest{OpenRequest: client.OpenRequest{Sandbox: sandbox}, Dir: dir})
	return filepath.Join(dir, "workspace"), err
}

// unmount takes a snapshot too, so no background work is owed after it.
func (d *daemon) unmount(ctx context.Context, sandbox string) error {
	_, err := d.Unmount(ctx, client.UnmountRequest{Sandbox: sandbox})
	return err
}

func (d *daemon) snapshot(ctx context.Context, sandbox, name string) error {
	_, err := d.Snapshot(ctx, client.SnapshotRequest{Ref: sandbox, Name: name})
	return err
}

func (d *daemon) fork(ctx context.Context, ref, name string) error {
	_, err := d.Fork(ctx, client.ForkRequest{Ref: ref, Name: name})
	return err
}

// cpu is the time used since the start by all of the daemon's processes, ended ones too.
func (d *daemon) cpu() (total time.Duration, err error) {
	members, err := family(d.supervisor)
	for _, p := range members {
		total += p.cpu
	}
	return total, err
}

func (d *daemon) memory(measure string) (float64, error) {
	members, err := family(d.supervisor)
	return memory(members, measure), err
}

// peakMemory is the most that the daemon has held since its start, through all restarts.
func (d *daemon) peakMemory() (float64, error) {
	peak, err := d.memory(residentPeak)
	return max(peak, d.earlierPeak), err
}
