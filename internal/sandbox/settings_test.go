package sandbox

import (
	"reflect"
	"strings"
	"testing"

	"github.com/fxamacker/cbor/v2"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/policy"
)

func follow(t *testing.T, s settings, text string) settings {
	t.Helper()
	rules, err := policy.Parse("policy.toml", []byte(text))
	if err == nil {
		s, err = s.follow(rules)
	}
	if err == nil {
		s, err = decodeSettings(s.encode())
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAResumedSandboxFollowsThePolicyAndKeepsItsFiles(t *testing.T) {
	s := follow(t, settings{}, `route = [{path = "/cache"}, {path = "/team", scope = "tenant"}, {path = "/host", backend = "host", source = "/"}]`)
	s = follow(t, s, `route = [{path = "/workspace", quota = "1KiB"}, {path = "/outputs", backend = "scratch"}, {path = "/new"}]`)
	var own []string
	for _, r := range s.routes() {
		if isOwn(r) {
			own = append(own, r.Path)
		}
	}
	if want := []string{"/cache", "/new", "/outputs", "/workspace"}; !reflect.DeepEqual(own, want) {
		t.Errorf("its own volumes are %v, want %v", own, want)
	}
	for _, revoked := range []string{"/team", "/host"} {
		if _, ok := routeAt(s.Routes, revoked); ok {
			t.Errorf("it still has %s", revoked)
		}
	}
	if r, _ := routeAt(s.Routes, policy.Workspace); r.Quota != 1024 {
		t.Errorf("its quota is %d", r.Quota)
	}
}

func TestSettingsOfAnUnknownVersionAreRefusedByName(t *testing.T) {
	data, err := cbor.Marshal(settings{Version: 99})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := decodeSettings(data); err == nil || !strings.Contains(err.Error(), "version 99") {
		t.Errorf("got %v", err)
	}
}

func FuzzSettings(f *testing.F) {
	f.Add(volumeSettings(1).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		alloctest.Bound(t, len(data), func() {
			if s, err := decodeSettings(data); err == nil {
				if _, err := decodeSettings(s.encode()); err != nil {
					t.Fatal(err)
				}
			}
		})
	})
}
