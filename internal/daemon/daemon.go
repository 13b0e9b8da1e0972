// Package daemon wires Loam's parts into its two processes: the supervisor, which
// holds the home, and the worker, which does everything else.
package daemon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/supervisor"
)

// Names of the supervisor's sockets.
const (
	controlSocket = "control"
	pluginSocket  = "volume-plugin"
)

const (
	logName      = "daemon.log"
	startTimeout = time.Minute
)

// Options are the daemon's flags. Paths are absolute, and an empty one is taken from config.toml.
type Options struct {
	Home         string
	Socket       string
	Policy       string
	VolumePlugin string
	Group        string
	Remote       string
	KeyFile      string
	CacheBytes   int64
	Metrics      string // HOST:PORT

	RememberPolicy bool // Run tells the worker that Policy came from the flag.
}

// DefaultHome is the home of a user who names none.
func DefaultHome() (string, error) {
	if os.Geteuid() == 0 {
		return "/var/lib/loam", nil
	}
	if data := os.Getenv("XDG_DATA_HOME"); filepath.IsAbs(data) {
		return filepath.Join(data, "loam"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", fault.Usage.Errorf("neither HOME nor XDG_DATA_HOME is set; name Loam's home with --home")
	}
	return filepath.Join(home, ".local", "share", "loam"), nil
}

// DefaultSocket is the host socket of a home.
func DefaultSocket(home string) string { return filepath.Join(home, "control.sock") }

// Version is the version of this binary.
func Version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// configure takes what no flag gave from config.toml, and checks that file and the policy.
func (o *Options) configure() error {
	config, err := policy.LoadConfig(o.Home)
	if err != nil {
		return err
	}
	o.VolumePlugin = cmp.Or(o.VolumePlugin, config.VolumePlugin)
	o.Group = cmp.Or(o.Group, config.Group)
	o.Remote, o.KeyFile = cmp.Or(o.Remote, config.Remote), cmp.Or(o.KeyFile, config.KeyFile)
	o.CacheBytes = cmp.Or(o.CacheBytes, config.CacheBytes)
	o.Metrics = cmp.Or(o.Metrics, config.Metrics)
	return o.choosePolicy(config.Policy)
}

// Run serves a home in the foreground until it is stopped.
func Run(options Options) (err error) {
	defer func() { supervisor.Report(err) }()
	if err := options.configure(); err != nil {
		return err
	}
	// The directory that the daemon was started in may be a mount that must stay free to go.
	if err := os.Chdir("/"); err != nil {
		return err
	}
	sockets := []supervisor.Socket{{Name: controlSocket, Path: options.Socket, Group: options.Group}}
	if options.VolumePlugin != "" {
		sockets = append(sockets, supervisor.Socket{Name: pluginSocket, Path: options.VolumePlugin})
	}
	encoded, err := json.Marshal(options)
	if err != nil {
		return err
	}
	return supervisor.Run(supervisor.Config{Home: options.Home, Sockets: sockets, WorkerArgs: []string{string(encoded)}, Log: newLog()})
}

// Detach starts a daemon in the background and returns once it is ready.
func Detach(options Options) error {
	args := []string{"daemon", "--home=" + options.Home, "--socket=" + options.Socket}
	for _, flag := range [][2]string{{"policy", options.Policy}, {"volume-plugin", options.VolumePlugin}, {"group", options.Group}, {"remote", options.Remote}, {"key-file", options.KeyFile}, {"metrics", options.Metrics}} {
		if flag[1] != "" {
			args = append(args, "--"+flag[0]+"="+flag[1])
		}
	}
	if options.CacheBytes > 0 {
		args = append(args, "--cache-size="+strconv.FormatInt(options.CacheBytes, 10))
	}
	return supervisor.Detach(args, filepath.Join(options.Home, logName))
}

// Ensure starts a daemon unless one answers.
func Ensure(ctx context.Context, options Options) error {
	for deadline := time.Now().Add(startTimeout); ; time.Sleep(20 * time.Millisecond) {
		if _, err := client.New(options.Socket, "").Status(ctx); !errors.Is(err, client.Unreachable) {
			return ctx.Err()
		}
		// A conflict is another daemon on its way up or down.
		if err := Detach(options); !errors.Is(err, fault.Conflict) || time.Now().After(deadline) {
			return err
		}
	}
}

// Stop ends a daemon cleanly and returns once its home is free, even if an unmount or an upload failed.
func Stop(ctx context.Context, daemon *client.Client) (client.Stopped, error) {
	before, err := daemon.Status(ctx)
	if err != nil {
		return client.Stopped{}, err
	}
	stopped, err := daemon.Stop(ctx)
	if err != nil {
		// The failure may also be that of a worker that died before it passed the order on.
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, 2*drainTimeout)
		defer cancel()
	}
	return stopped, cmp.Or(err, supervisor.WaitFree(ctx, before.Home))
}
