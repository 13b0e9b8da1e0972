package daemon

import "testing"

func TestKernelsAreJudgedByNumberAndNotByText(t *testing.T) {
	for release, want := range map[string]State{
		"4.19.0-27-amd64": Failed, "5.4.0": Failed, "5.11.22": Failed, "": Failed,
		"5.12.0": Warned, "5.14.0-503.el9.x86_64": Warned, "6.8.0-45-generic": Warned,
		"6.9-rc1": Passed, "6.12.9+bpo-arm64": Passed, "10.0.1": Passed,
	} {
		if got := judgeKernel(release); got.State != want {
			t.Errorf("%q: got %+v, want %s", release, got, want)
		}
	}
}
