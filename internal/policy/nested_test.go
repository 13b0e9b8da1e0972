package policy

import (
	"errors"
	"reflect"
	"testing"

	"github.com/loamfs/loam/internal/fault"
)

func TestANestedRouteInheritsTheLimitsAroundIt(t *testing.T) {
	p, err := Parse("policy.toml", []byte(`route = [
		{ path = "/workspace", quota = 100, inodes = 10, exclude = [".env"] },
		{ path = "/scratch", quota = 50 },
	]`))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ asked, want Route }{
		{Route{Path: "/workspace/app", Backend: Volume, Exclude: []string{"*.pem"}}, Route{Quota: 100, Inodes: 10, Exclude: []string{"*.pem", ".env"}}},
		{Route{Path: "/workspace/a/b", Backend: Drive, Quota: 7}, Route{Quota: 7, Inodes: 10, Exclude: []string{".env"}}},
		{Route{Path: "/scratch/more", Backend: Scratch}, Route{Quota: 50}},
		{Route{Path: "/workspace/tmp", Backend: Scratch}, Route{}},
		{Route{Path: "/workspace2", Backend: Volume}, Route{}},
	} {
		routes, err := p.RoutesFor([]Route{c.asked})
		c.want.Path, c.want.Backend = c.asked.Path, c.asked.Backend
		if got, _ := routes.at(c.asked.Path); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("got %+v, %v; want %+v", got, err, c.want)
		}
	}
	if _, err := p.RoutesFor([]Route{{Path: "/workspace/app", Backend: Volume, Quota: 101}}); !errors.Is(err, fault.Refused) {
		t.Errorf("a higher quota: %v", err)
	}
}
