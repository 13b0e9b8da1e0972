package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"runtime"
	"sync"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/fs"
	"github.com/loamfs/loam/internal/api"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/cluster"
	"github.com/loamfs/loam/internal/connection"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/retention"
	"github.com/loamfs/loam/internal/sandbox"
	"github.com/loamfs/loam/internal/supervisor"
	"github.com/loamfs/loam/internal/volumeplugin"
	"github.com/loamfs/loam/snapshot"
)

const (
	policyDeposit = "policy"
	// drainTimeout is how long requests under way may put off a restart or a stop.
	drainTimeout = 10 * time.Second
)

type worker struct {
	options    Options
	log        *slog.Logger
	supervisor *supervisor.Worker
	library    *snapshot.Library
	pool       *fs.Pool
	sandboxes  *sandbox.Manager
	server     *api.Server
	leaving    sync.Once

	stopRetention func()
}

func runWorker() int {
	limitMemory(memoryLimit)
	// A reader that polls /dev/fuse holds a P, and must never wait for one behind the sealer.
	runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + 2)
	w := &worker{log: newLog()}
	var err error
	if w.supervisor, err = supervisor.Join(); err != nil {
		w.log.Error("join the supervisor", "error", err)
		return 1
	}
	if err := w.start(); err != nil {
		w.supervisor.Fail(err)
		return 1
	}
	if err := w.finish(<-w.supervisor.Orders()); err != nil {
		w.log.Error("end the worker", "error", err)
		return 1
	}
	return 0
}

func (w *worker) start() error {
	if err := json.Unmarshal([]byte(os.Args[1]), &w.options); err != nil {
		return err
	}
	held, home := w.supervisor.Held(), w.options.Home
	rules, err := w.loadPolicy(held[policyDeposit].Data)
	if err != nil {
		return err
	}
	monitor, err := openMonitor(w.options.Metrics, w.supervisor)
	if err != nil {
		return err
	}
	if w.library, err = snapshot.Open(disk.At(home), snapshot.Options{Log: w.log, Purging: w.options.scrubLog, UserQuota: rules.UserQuota, TenantQuota: rules.TenantQuota,
		Remote: cluster.Config{URL: w.options.Remote, KeyFile: w.options.KeyFile, Resume: len(held) > 0}, CacheBytes: w.options.CacheBytes}); err != nil {
		return err
	}
	w.options.KeyFile = w.library.KeyFile()
	if _, takingOver := held[policyDeposit]; !takingOver {
		if err := w.options.rememberPolicy(); err != nil {
			return err
		}
	}
	if w.pool, err = fs.NewPool(w.log); err != nil {
		return err
	}
	w.pool.AfterKill = w.supervisor.AfterKill()
	mounts := mount.NewTable(home)
	w.sandboxes = sandbox.New(sandbox.Config{
		Log: w.log, Policy: rules, Library: w.library, Mounts: mounts, Keeper: w.supervisor, Hidden: w.options.private(),
		Connections: connection.NewTable(home, w.log, w.pool, mounts, w.supervisor, held),
	})
	artifacts := artifact.NewStore(w.library, w.sandboxes)
	keeper := retention.New(retention.Config{Log: w.log, Library: w.library, Sandboxes: w.sandboxes, Artifacts: artifacts})
	w.server = api.New(api.Config{Log: w.log, Version: Version(), Observe: monitor.observe,
		Socket: rules.Socket, Process: w, Library: w.library, Sandboxes: w.sandboxes, Artifacts: artifacts, Retention: keeper})
	if err := w.sandboxes.Start(context.Background(), held, w.server.ServeSandbox); err != nil {
		return err
	}
	if err := artifacts.ResumeQueue(); err != nil {
		return err
	}
	w.library.Tend(w.sandboxes.Evict)
	w.library.Audit().Tend(rules.Retention.Audit)
	w.stopRetention = keeper.Start()
	if err := w.listen(); err != nil {
		return err
	}
	monitor.serve(w)
	return w.supervisor.Ready()
}

// private lists what a command in a sandbox should not see of the daemon.
func (o Options) private() []string {
	paths := []string{o.Home, o.Socket}
	for _, path := range []string{o.VolumePlugin, o.KeyFile} {
		if path != "" {
			paths = append(paths, path)
		}
	}
	return paths
}

func (w *worker) listen() error {
	control, err := w.supervisor.Listener(controlSocket)
	if err != nil {
		return err
	}
	w.server.ServeHost(control)
	if w.options.VolumePlugin == "" {
		return nil
	}
	plugin, err := w.supervisor.Listener(pluginSocket)
	if err == nil {
		w.server.Serve(plugin, volumeplugin.Handler(pluginSandboxes{w.sandboxes}))
	}
	return err
}

// finish carries out the supervisor's order.
func (w *worker) finish(order supervisor.Order) (err error) {
	w.stopRetention()
	if order == supervisor.Stop {
		err = w.leave()
	}
	ctx, cancel := context.WithTimeout(context.Background(), drainTimeout)
	defer cancel()
	w.server.Drain(ctx)
	w.sandboxes.Close()
	if order == supervisor.Stop {
		w.library.Audit().Leave()
	}
	// Sealing while the mounts are still served keeps it out of the pause.
	return errors.Join(err, w.library.SealAll(), w.pool.Close(), w.library.Close())
}

// leave unmounts everything and sends it to the remote. It does so once, since an outage makes it slow.
func (w *worker) leave() (err error) {
	w.leaving.Do(func() { err = w.sandboxes.UnmountAll() })
	return err
}

// Status leaves the mounts, the space and the remote to the server.
func (w *worker) Status() client.Status {
	return client.Status{Version: Version(), Home: w.options.Home, SupervisorPID: os.Getppid(), WorkerPID: os.Getpid(),
		StoredBytes: w.library.StoredBytes()}
}

// Answered spares the next worker the supervisor's back-off.
func (w *worker) Answered() { w.supervisor.Answered() }

// Stop unmounts before it answers, so that the caller hears of a snapshot that failed.
func (w *worker) Stop() error {
	return errors.Join(w.leave(), w.supervisor.Request(supervisor.Stop))
}

// Restart is refused while the policy file has a fault, so that its author hears of it.
func (w *worker) Restart() error {
	if _, err := w.options.loadPolicy(); err != nil {
		return err
	}
	return w.supervisor.Request(supervisor.Restart)
}
