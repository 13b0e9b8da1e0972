package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
)

// tick is the unit of CPU time in /proc.
const tick = 10 * time.Millisecond

// What the kernel can be told to forget.
const (
	cachedNames      = "2"
	cachedEverything = "3"
)

func dropCaches(what string) error {
	syscall.Sync()
	return os.WriteFile("/proc/sys/vm/drop_caches", []byte(what), 0)
}

// settle writes out dirty data and waits until the machine is quiet, so that no measurement pays
// for the background work of the one before. It returns how long the machine stayed busy.
func (b *bench) settle(ctx context.Context) (time.Duration, error) {
	const window, quietShare = 150 * time.Millisecond, 0.2
	syscall.Sync()
	var waited time.Duration
	for ; waited < b.scale.patience; waited += window {
		share, err := coreShare(ctx, window, machineCPU)
		if err != nil || share <= quietShare {
			return waited, err
		}
	}
	if waited > 0 {
		log.Printf("the machine is still busy after %v", b.scale.patience)
		b.report.disturbances++
	}
	return waited, ctx.Err()
}

// coreShare watches a clock of CPU time, and returns the part of one core that it used.
func coreShare(ctx context.Context, window time.Duration, clock func() (time.Duration, error)) (float64, error) {
	before, err := clock()
	if err != nil {
		return 0, err
	}
	select {
	case <-ctx.Done():
		return 0, ctx.Err()
	case <-time.After(window):
	}
	after, err := clock()
	return float64(after-before) / float64(window), err
}

func machineCPU() (time.Duration, error) {
	text, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	var user, nice, system time.Duration
	_, err = fmt.Sscanf(string(text), "cpu %d %d %d", &user, &nice, &system)
	return (user + nice + system) * tick, err
}

// pause sleeps in the kernel, since Go's timers are too coarse below a millisecond.
func pause(d time.Duration) {
	span := syscall.NsecToTimespec(int64(d))
	_ = syscall.Nanosleep(&span, nil) // A signal only makes it shorter.
}

// diskUsage counts allocated blocks, as du does.
func diskUsage(dir string) (bytes float64, err error) {
	syscall.Sync()
	err = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			bytes += float64(info.Sys().(*syscall.Stat_t).Blocks * 512)
		}
		return err
	})
	return bytes, err
}

// procField returns the value of a "name: value" line, or nothing if the file has no such line.
func procField(path, name string) (string, error) {
	text, err := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value), nil
		}
	}
	return "", err
}

func (b *bench) diskType(ctx context.Context) (string, error) {
	return shell{}.output(ctx, "findmnt", "--first-only", "--noheadings", "--output", "FSTYPE", "--target", b.dir)
}

func (b *bench) describeRun(ctx context.Context) (string, error) {
	var system syscall.Sysinfo_t
	model, modelErr := procField("/proc/cpuinfo", "model name")
	kernel, kernelErr := shell{}.output(ctx, "uname", "-sr")
	disk, diskErr := b.diskType(ctx)
	err := errors.Join(modelErr, kernelErr, diskErr, syscall.Sysinfo(&system))
	text := fmt.Sprintf("%d cores (%s %s), %s of memory, %s, %s. The Go tree has %s files. Rounds: %d; figures are medians.",
		runtime.NumCPU(), runtime.GOARCH, model, humanize.IBytes(system.Totalram*uint64(system.Unit)), kernel, disk,
		count(len(b.inputs.treeFiles)), b.rounds)
	if !b.scale.full || b.rounds < soundRounds {
		text += fmt.Sprintf("\nThis run settles no target: that takes full sizes and %d rounds.", soundRounds)
	}
	return text, err
}
