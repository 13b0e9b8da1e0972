// Command bench measures what a snapshot and a fork cost through the API, in a small and a large
// sandbox, beside a native fsync.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
)

type options struct {
	binary, dir          string
	small, large, rounds int
}

func main() {
	var opts options
	flag.StringVar(&opts.binary, "loam", "bin/loam", "the `binary` to measure")
	flag.StringVar(&opts.dir, "dir", "/var/tmp", "a `directory` on the disk to measure on")
	flag.IntVar(&opts.small, "small", 1000, "`files` in the small sandbox")
	flag.IntVar(&opts.large, "large", 100_000, "`files` in the large sandbox")
	flag.IntVar(&opts.rounds, "rounds", 51, "`number` of measurements of each kind")
	flag.Parse()
	if flag.NArg() > 0 || min(opts.small, opts.large, opts.rounds) < 1 {
		flag.Usage()
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, opts)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) (err error) {
	dir, err := os.MkdirTemp(opts.dir, "loam-bench-")
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return err
	}
	d := newDaemon(opts.binary, filepath.Join(dir, "home"))
	if err := d.command("daemon", "--detach"); err != nil {
		return errors.Join(err, os.RemoveAll(dir))
	}
	defer func() {
		// A directory that may still hold mounts is left alone.
		if stopErr := d.command("daemon", "stop"); stopErr != nil {
			err = errors.Join(err, stopErr)
		} else {
			err = errors.Join(err, os.RemoveAll(dir))
		}
	}()

	measured, err := measure(ctx, d, dir, opts)
	if err != nil {
		return err
	}
	return measured.print(os.Stdout)
}
