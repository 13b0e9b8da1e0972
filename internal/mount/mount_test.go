package mount

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/fault"
)

func TestMain(m *testing.M) {
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // or each child lingers for a second
	if os.Args[0] == HelperName {
		os.Exit(RunHelper())
	}
	os.Exit(m.Run())
}

// A host is a home and a plan whose volumes are plain directories. As root the
// tests exercise binds, and as another user, links.
type host struct {
	*testing.T
	*Table
	dir  string
	plan Plan
}

func newHost(t *testing.T) *host {
	h := &host{T: t, dir: t.TempDir()}
	h.Table = NewTable(h.mkdir("home"))
	h.plan = Plan{
		ID:  "one",
		Dir: filepath.Join(h.dir, "new", "a, b"),
		Routes: []Route{
			{Path: "/workspace/deep/out", Kind: Host, Source: h.mkdir("out")},
			{Path: "/workspace", Kind: Host, Source: h.mkdir("work")},
			{Path: "/var/scratch", Kind: Scratch},
			{Path: "/secrets", Kind: Secret},
		},
		Secrets: map[string][]byte{"token": []byte("made-up")},
	}
	t.Cleanup(func() {
		mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(h.dir))
		h.must(err)
		for _, m := range mounts {
			t.Errorf("%s is still mounted", m.Mountpoint)
			_ = detach(m.Mountpoint)
		}
	})
	return h
}

func (h *host) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *host) mkdir(name string) string {
	path := filepath.Join(h.dir, name)
	h.must(os.MkdirAll(path, 0o755))
	return path
}

func (h *host) wantNames(dir string, want ...string) {
	h.Helper()
	got, err := namesExcept(dir, nil)
	h.must(err)
	if slices.Sort(got); !slices.Equal(got, want) {
		h.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func TestExposeAndWithdraw(t *testing.T) {
	h := newHost(t)
	exposed, err := h.Expose(t.Context(), h.plan)
	h.must(err)
	h.wantNames(exposed.Dir, ".loam", "secrets", "var", "workspace")
	h.wantNames(exposed.Dir+"/.loam", "loam")
	h.must(os.WriteFile(exposed.Dir+"/workspace/kept", nil, 0o644))
	h.must(os.MkdirAll(exposed.Dir+"/var/scratch/sealed/inner", 0o755))
	h.must(os.Chmod(exposed.Dir+"/var/scratch/sealed", 0o555))

	h.must(h.SupplySecrets(t.Context(), "one", 0, 0, map[string][]byte{"other": nil}))
	h.wantNames(exposed.Dir+"/secrets", "other", "token")
	var memory unix.Statfs_t
	h.must(unix.Statfs(exposed.Dir+"/secrets", &memory))
	if kind := uint32(memory.Type); kind != unix.RAMFS_MAGIC && kind != unix.TMPFS_MAGIC {
		t.Errorf("secrets are on a filesystem of type %#x", kind)
	}
	secrets, err := filepath.EvalSymlinks(h.stage("one").secrets())
	h.must(err)

	nested := h.dir + "/out"
	if privileged() {
		nested = h.stage("one").path("host-0")
	}
	flags := strings.Join(Flags(exposed.Binds), " ")
	for _, want := range []string{
		`type=bind,"src=` + exposed.Dir + `/secrets",dst=/secrets,readonly`,
		`type=bind,src=` + nested + `,dst=/workspace/deep/out`,
	} {
		if !strings.Contains(flags, want) {
			t.Errorf("%s is missing from %s", want, flags)
		}
	}

	h.must(h.Withdraw(t.Context(), "one"))
	h.must(h.Withdraw(t.Context(), "one"))
	h.wantNames(exposed.Dir)
	h.wantNames(secrets)
	h.wantNames(h.stages())
	_, err = os.Stat(h.dir + "/work/kept")
	h.must(err)
}

func TestSweepKeepsOnlyWhatItIsTold(t *testing.T) {
	h := newHost(t)
	_, err := h.Expose(t.Context(), h.plan)
	h.must(err)
	second := h.plan
	second.ID, second.Dir = "two", ""
	_, err = h.Expose(t.Context(), second)
	h.must(err)
	for _, name := range []string{"later", "last"} {
		second.Dir = h.mkdir(name)
		_, err = h.ExposeAt(t.Context(), second)
		h.must(err)
	}

	h.must(h.Sweep(t.Context(), []string{"two"}, nil))
	h.wantNames(h.plan.Dir)
	h.wantNames(second.Dir+"/secrets", "token")
	h.must(h.Sweep(t.Context(), nil, nil))
	h.wantNames(second.Dir)
	h.wantNames(h.dir + "/later")
}

func TestFailedExposeLeavesNothing(t *testing.T) {
	h := newHost(t)
	h.plan.Routes[0].Source = h.dir + "/absent"
	if _, err := h.Expose(t.Context(), h.plan); !errors.Is(err, fault.NotFound) {
		t.Errorf("a missing host directory: %v", err)
	}
	h.wantNames(h.dir, "home", "out", "work")
	h.wantNames(h.stages())
}

func TestNestedRouteNeverFollowsALink(t *testing.T) {
	h := newHost(t)
	h.must(os.Symlink(h.mkdir("elsewhere"), h.dir+"/work/deep"))
	if _, err := h.Expose(t.Context(), h.plan); (err != nil) != privileged() {
		t.Errorf("got %v", err) // only root binds nested routes
	}
	h.must(h.Withdraw(t.Context(), "one"))
	h.wantNames(h.dir + "/elsewhere")
	h.wantNames(h.plan.Dir)
}

func TestBadMountPoints(t *testing.T) {
	h := newHost(t)
	_, err := h.Expose(t.Context(), h.plan)
	h.must(err)
	defer func() { h.must(h.Withdraw(t.Context(), "one")) }()
	h.must(os.WriteFile(h.mkdir("full")+"/file", nil, 0o644))
	h.must(os.Symlink(h.home, h.dir+"/alias"))
	for _, dir := range []string{h.plan.Dir, h.plan.Dir + "/var/scratch/x", h.dir + "/full", h.dir + "/full/file", h.dir + "/full/file/x", h.dir + "/alias/x", "/"} {
		if _, err := h.CheckDir(t.Context(), dir); !errors.Is(err, fault.Conflict) {
			t.Errorf("%s: got %v, want a conflict", dir, err)
		}
	}
	h.must(os.Symlink(h.mkdir("real"), h.dir+"/link"))
	if got, err := h.CheckDir(t.Context(), h.dir+"/link/new/"); err != nil || got != h.dir+"/real/new" {
		t.Errorf("through a link: %q, %v", got, err)
	}
	h.wantNames(h.dir + "/real")
}

func TestBadSecrets(t *testing.T) {
	for name, size := range map[string]int{"": 0, "..": 0, "a/b": 0, "a\n": 0, "large": maxSecretBytes + 1} {
		if err := CheckSecret(name, size); !errors.Is(err, fault.Usage) {
			t.Errorf("%q: %v", name, err)
		}
	}
}
