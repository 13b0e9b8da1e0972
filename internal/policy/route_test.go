package policy

import (
	"testing"

	"github.com/loamfs/loam/internal/fault"
)

func TestLongestPrefixWins(t *testing.T) {
	routes := Default().Routes.With(Route{Path: "/workspace/a/out"}, Route{Path: "/workspace/a/out/deep"}, Route{Path: "/workspace-2"})
	for name, want := range map[string][2]string{
		"/workspace":               {"/workspace", "/"},
		"workspace/a/outer":        {"/workspace", "/a/outer"},
		"/workspace/a/out/x/":      {"/workspace/a/out", "/x"},
		"/workspace-2/x":           {"/workspace-2", "/x"},
		"/workspace/../memories/m": {"/memories", "/m"},
		"/etc/passwd":              {},
	} {
		route, rest, _ := routes.Find(name)
		wantEqual(t, [2]string{route.Path, rest}, want)
	}
	wantEqual(t, routes.Nested("/workspace"), []string{"a/out"})

	rooted := Routes{}.With(Route{Path: "/"}, Route{Path: "/workspace"}, Route{Path: "/workspace/out"})
	route, rest, _ := rooted.Find("/etc/passwd")
	wantEqual(t, [2]string{route.Path, rest}, [2]string{"/", "/etc/passwd"})
	wantEqual(t, rooted.Nested("/"), []string{"workspace"})
}

func TestRequestsStayWithinThePolicy(t *testing.T) {
	p := mustLoad(t, sample(t, "policy.toml"))
	for _, c := range []struct{ asked, want Route }{
		{
			Route{Path: Workspace, Backend: Volume, Scope: ScopeSandbox, Quota: 1 << 20, Exclude: []string{"*.key"}},
			Route{Path: Workspace, Backend: Volume, Scope: ScopeSandbox, Quota: 1 << 20, Inodes: 1_000_000, Exclude: []string{"*.key", "*.pem", ".env"}},
		},
		{
			Route{Path: Workspace, Backend: Drive, Source: "d"},
			Route{Path: Workspace, Backend: Drive, Source: "d", Quota: 20 << 30, Inodes: 1_000_000, Exclude: []string{"*.pem", ".env"}},
		},
		{Route{Path: "/data", Backend: Host, Source: "/srv/données"}, Route{Path: "/data", Backend: Host, Source: "/srv/données", ReadOnly: true}},
		{Route{Path: "/models", Backend: Host, Source: "/srv/models"}, Route{Path: "/models", Backend: Host, Source: "/srv/models"}},
	} {
		routes, err := p.RoutesFor([]Route{c.asked})
		if err != nil {
			t.Fatal(err)
		}
		got, _ := routes.at(c.asked.Path)
		wantEqual(t, got, c.want)
	}
	for want, asked := range map[string]Route{
		"above the policy's":            {Path: Workspace, Backend: Volume, Scope: ScopeSandbox, Quota: 21 << 30},
		`host directory "/srv/other"`:   {Path: "/x", Backend: Host, Source: "/srv/other"},
		`and scope of "/memories"`:      {Path: Memories, Backend: Volume, Scope: ScopeSandbox},
		`and scope of "/outputs"`:       {Path: Outputs, Backend: Volume, Scope: ScopeSandbox},
		"only the policy can share the": {Path: "/x", Backend: Volume, Scope: ScopeTenant},
	} {
		_, err := p.RoutesFor([]Route{asked})
		wantRefusal(t, err, fault.Refused, want)
	}
	twice := Route{Path: "/x", Backend: Drive, Source: "d"}
	_, err := p.RoutesFor([]Route{twice, twice})
	wantRefusal(t, err, fault.Usage, "two routes")

	_, err = p.User("")
	wantRefusal(t, err, fault.Refused, "--user")
	wantRefusal(t, p.Socket.Allow(VerbRestore), fault.Refused, "restore")
	wantEqual(t, p.Socket.Allow(VerbFork), nil)
}

func TestDriveFlag(t *testing.T) {
	for flag, want := range map[string]Route{
		"d:/data/":         {Path: "/data", Backend: Drive, Source: "d"},
		"drive/d:/data:RO": {Path: "/data", Backend: Drive, Source: "d", ReadOnly: true},
		"d@latest~1:/data": {Path: "/data", Backend: Drive, Source: "d@latest~1", ReadOnly: true},
	} {
		got, err := ParseDrive(flag)
		wantEqual(t, err, nil)
		wantEqual(t, got, want)
	}
	for _, flag := range []string{"", "d", "d:data", "d:/a:rx", "d@:/a", "../d:/a", "d:/proc", "d:/a/../b"} {
		_, err := ParseDrive(flag)
		wantRefusal(t, err, fault.Usage, "--drive")
	}
}

func TestAPathMayNotEndInASpaceOnceCleaned(t *testing.T) {
	for _, name := range []string{"/data ", "/data /", "/data /.", "/data\u00a0//"} {
		_, err := CleanRoutePath(name)
		wantRefusal(t, err, fault.Usage, "ends in a space")
	}
	if clean, err := CleanRoutePath("/my data /sets/"); clean != "/my data /sets" || err != nil {
		t.Errorf("a space within: %q, %v", clean, err)
	}
}
