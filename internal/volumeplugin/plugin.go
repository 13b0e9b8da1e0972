// Package volumeplugin speaks Docker's volume plugin protocol.
//
// The volume NAME is the workspace of the sandbox NAME, and NAME..run..loam is
// its route at /run/loam. A name says it all, so the plugin keeps no state.
package volumeplugin

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strings"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
)

const (
	contentType     = "application/vnd.docker.plugins.v1.2+json"
	maxRequestBytes = 64 << 10
	defaultRoute    = "/workspace"
	// separator stands for a slash, which Podman does not allow in a volume's name.
	separator = ".."
)

// Options are those of `docker volume create -o`. Each means what the flag of `loam create` does.
type Options struct{ User, Owner, From, Memories string }

// Sandboxes is what the plugin needs of the daemon.
type Sandboxes interface {
	// Create fails with fault.Conflict if the name is taken.
	Create(ctx context.Context, name string, options Options) error
	Remove(ctx context.Context, name string) error
	List(ctx context.Context) ([]string, error)
	// Binds returns nil for a sandbox that is not mounted, and fault.NotFound for an unknown one.
	Binds(ctx context.Context, name string) ([]mount.Bind, error)
	// Hold keeps an existing sandbox mounted until the same holder calls Release. Both are idempotent.
	Hold(ctx context.Context, name, holder string) ([]mount.Bind, error)
	Release(ctx context.Context, name, holder string) error
}

type request struct {
	Name string
	ID   string // of one container's use of the volume
	Opts map[string]string
}

func (r request) sandbox() string {
	name, _, _ := strings.Cut(r.Name, separator)
	return name
}

func (r request) namesRoute() bool { return strings.Contains(r.Name, separator) }

func (r request) route() string {
	if _, route, found := strings.Cut(r.Name, separator); found {
		return "/" + strings.ReplaceAll(route, separator, "/")
	}
	return defaultRoute
}

func (r request) holder() string { return "docker:" + r.ID + ":" + r.route() }

// source returns the host directory of the volume, or "" if binds lack it.
func (r request) source(binds []mount.Bind) string {
	for _, bind := range binds {
		if bind.Path == r.route() {
			return bind.Source
		}
	}
	return ""
}

type response struct {
	Implements   []string      `json:",omitempty"`
	Capabilities *capabilities `json:",omitempty"`
	Mountpoint   string        `json:",omitempty"`
	Volume       *volume       `json:",omitempty"`
	Volumes      []volume      `json:",omitempty"`
	Err          string
}

type capabilities struct{ Scope string }

type volume struct {
	Name       string
	Mountpoint string `json:",omitempty"`
}

type plugin struct{ sandboxes Sandboxes }

type method func(context.Context, request) (response, error)

// Handler serves the protocol.
func Handler(sandboxes Sandboxes) http.Handler {
	p := plugin{sandboxes}
	mux := http.NewServeMux()
	for name, m := range map[string]method{
		"Plugin.Activate":           always(response{Implements: []string{"VolumeDriver"}}),
		"VolumeDriver.Capabilities": always(response{Capabilities: &capabilities{Scope: "local"}}),
		"VolumeDriver.Create":       p.create,
		"VolumeDriver.Remove":       p.remove,
		"VolumeDriver.List":         p.list,
		"VolumeDriver.Get":          p.get,
		"VolumeDriver.Path":         p.path,
		"VolumeDriver.Mount":        p.mount,
		"VolumeDriver.Unmount":      p.unmount,
	} {
		mux.Handle("POST /"+name, m)
	}
	return mux
}

func always(fixed response) method {
	return func(context.Context, request) (response, error) { return fixed, nil }
}

func (m method) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var (
		asked  request
		answer response
	)
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&asked)
	if err == nil || errors.Is(err, io.EOF) { // some methods have no body
		answer, err = m(r.Context(), asked)
	}
	w.Header().Set("Content-Type", contentType)
	if err != nil {
		answer = response{Err: err.Error()}
		w.WriteHeader(http.StatusInternalServerError)
	}
	_ = json.NewEncoder(w).Encode(answer) // the engine has hung up
}

func (p plugin) create(ctx context.Context, r request) (response, error) {
	var options Options
	fields := map[string]*string{"user": &options.User, "owner": &options.Owner, "from": &options.From, "memories": &options.Memories}
	for key, value := range r.Opts {
		field, ok := fields[strings.ToLower(key)]
		if !ok {
			return response{}, fault.Usage.Errorf("unknown option %.80q; use user, owner, from or memories", key)
		}
		*field = value
	}
	// Docker creates a volume whenever a container names one that it does not know.
	if _, err := p.sandboxes.Binds(ctx, r.sandbox()); err == nil && len(r.Opts) == 0 {
		return response{}, nil
	}
	return response{}, p.sandboxes.Create(ctx, r.sandbox(), options)
}

func (p plugin) remove(ctx context.Context, r request) (response, error) {
	if r.namesRoute() { // only a view of the sandbox
		return response{}, nil
	}
	return response{}, p.sandboxes.Remove(ctx, r.sandbox())
}

func (p plugin) list(ctx context.Context, _ request) (response, error) {
	names, err := p.sandboxes.List(ctx)
	var answer response
	for _, name := range names {
		if !strings.Contains(name, separator) { // it would name another sandbox's route
			answer.Volumes = append(answer.Volumes, volume{Name: name})
		}
	}
	return answer, err
}

func (p plugin) get(ctx context.Context, r request) (response, error) {
	found, err := p.path(ctx, r)
	return response{Volume: &volume{Name: r.Name, Mountpoint: found.Mountpoint}}, err
}

func (p plugin) path(ctx context.Context, r request) (response, error) {
	binds, err := p.sandboxes.Binds(ctx, r.sandbox())
	return response{Mountpoint: r.source(binds)}, err
}

func (p plugin) mount(ctx context.Context, r request) (response, error) {
	binds, err := p.sandboxes.Hold(ctx, r.sandbox(), r.holder())
	if err != nil {
		return response{}, err
	}
	if source := r.source(binds); source != "" {
		return response{Mountpoint: source}, nil
	}
	if err := p.sandboxes.Release(ctx, r.sandbox(), r.holder()); err != nil {
		return response{}, err
	}
	return response{}, fault.NotFound.Errorf("the sandbox has no route at %.200q; name one of its routes after the %q", r.route(), separator)
}

func (p plugin) unmount(ctx context.Context, r request) (response, error) {
	return response{}, p.sandboxes.Release(ctx, r.sandbox(), r.holder())
}
