package volumeplugin

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
)

// holders maps each sandbox to those who hold it.
type holders map[string]map[string]bool

func (h holders) Create(_ context.Context, name string, _ Options) error {
	if h[name] != nil {
		return fault.Conflict.Errorf("taken")
	}
	h[name] = map[string]bool{}
	return nil
}

func (h holders) Remove(_ context.Context, name string) error {
	delete(h, name)
	return nil
}

func (h holders) List(context.Context) ([]string, error) { return slices.Sorted(maps.Keys(h)), nil }

func (h holders) Binds(_ context.Context, name string) ([]mount.Bind, error) {
	switch {
	case h[name] == nil:
		return nil, fault.NotFound.Errorf("unknown")
	case len(h[name]) == 0:
		return nil, nil
	}
	return []mount.Bind{{Path: "/memories", Source: "/m"}, {Path: "/workspace", Source: "/w"}}, nil
}

func (h holders) Hold(ctx context.Context, name, holder string) ([]mount.Bind, error) {
	h[name][holder] = true
	return h.Binds(ctx, name)
}

func (h holders) Release(_ context.Context, name, holder string) error {
	delete(h[name], holder)
	return nil
}

func TestProtocol(t *testing.T) {
	const done = `{"Err":""}`
	handler := Handler(holders{})
	for _, step := range [][3]string{
		{"Plugin.Activate", ``, `"Implements":["VolumeDriver"]`},
		{"VolumeDriver.Get", `{"Name":"a"}`, `{"Err":"unknown"}`},
		{"VolumeDriver.Create", `{"Name":"a","Opts":{"size":"1"}}`, `unknown option \"size\"`},
		{"VolumeDriver.Create", `{"Name":"a","Opts":{"user":"u"}}`, done},
		{"VolumeDriver.Create", `{"Name":"a..memories"}`, done},
		{"VolumeDriver.Create", `{"Name":"a","Opts":{"user":"v"}}`, `{"Err":"taken"}`},
		{"VolumeDriver.Mount", `{"Name":"a..etc..x","ID":"1"}`, `no route at \"/etc/x\"`},
		{"VolumeDriver.Path", `{"Name":"a"}`, done},
		{"VolumeDriver.Mount", `{"Name":"a","ID":"1"}`, `"Mountpoint":"/w"`},
		{"VolumeDriver.Mount", `{"Name":"a..memories","ID":"1"}`, `"Mountpoint":"/m"`},
		{"VolumeDriver.Unmount", `{"Name":"a..memories","ID":"1"}`, done},
		{"VolumeDriver.Get", `{"Name":"a"}`, `"Volume":{"Name":"a","Mountpoint":"/w"}`},
		{"VolumeDriver.Unmount", `{"Name":"a","ID":"1"}`, done},
		{"VolumeDriver.Path", `{"Name":"a"}`, done},
		{"VolumeDriver.Remove", `{"Name":"a..memories"}`, done},
		{"VolumeDriver.List", `{}`, `"Volumes":[{"Name":"a"}]`},
		{"VolumeDriver.Remove", `{"Name":"a"}`, done},
		{"VolumeDriver.List", `{}`, done},
		{"VolumeDriver.Get", `{"Name":"` + strings.Repeat("a", maxRequestBytes), "too large"},
	} {
		recorder := httptest.NewRecorder()
		handler.ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/"+step[0], strings.NewReader(step[1])))
		if got := recorder.Body.String(); !strings.Contains(got, step[2]) {
			t.Fatalf("%s %.60s: got %s, want %s", step[0], step[1], got, step[2])
		}
	}
}
