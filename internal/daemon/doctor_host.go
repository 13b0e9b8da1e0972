package daemon

import (
	"context"
	"debug/elf"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/runner"
)

func examineKernel() Check {
	var system unix.Utsname
	if err := unix.Uname(&system); err != nil {
		return Warned.because("its version is unknown: %v; make sure that it is Linux 5.12 or later", err)
	}
	return judgeKernel(unix.ByteSliceToString(system.Release[:]))
}

func judgeKernel(release string) Check {
	version := make([]int, 2)
	_, _ = fmt.Sscanf(release, "%d.%d", &version[0], &version[1]) // What does not parse counts as old.
	switch {
	case slices.Compare(version, []int{5, 12}) < 0:
		return Failed.because("Linux %s cannot make the binds that Loam needs; upgrade to 5.12 or later", release)
	case slices.Compare(version, []int{6, 9}) < 0:
		return Warned.because("Linux %s cannot resend requests, so a large write can get EIO if the worker is killed; upgrade to 6.9 or later", release)
	}
	return Passed.because("Linux %s can bind routes and resend requests", release)
}

func examineFUSE() Check { return verdict(mount.Try(), "a volume can be mounted") }

func examineNamespaces(ctx context.Context) Check {
	return verdict(runner.Try(ctx), "\"loam run\" can start a command")
}

func examineContainers() Check {
	if err := runner.Check("any", ""); err != nil {
		return Warned.because("only for --image: %v", err)
	}
	if needsLibraries() {
		return Warned.because("this binary needs the host's C library, so it may not run inside an image; build it with CGO_ENABLED=0")
	}
	return Passed.because("an engine is installed for --image")
}

func needsLibraries() bool {
	binary, err := elf.Open("/proc/self/exe")
	if err != nil {
		return false
	}
	defer binary.Close()
	return slices.ContainsFunc(binary.Progs, func(segment *elf.Prog) bool { return segment.Type == elf.PT_INTERP })
}
