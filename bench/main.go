// Command bench measures Loam beside a native disk, fuse-overlayfs, btrfs, tar and restic, and
// judges the figures against the project's targets. It runs as root, on an otherwise idle machine.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// A bench is one run of the program.
type bench struct {
	options
	inputs *inputs
	report report
}

// A section measures one thing and adds what it finds to the report.
type section struct {
	name, about string
	measure     func(*bench, context.Context) error
}

var sections = []section{
	{"roundtrip", "what one FUSE request costs on this host", (*bench).roundTrip},
	{"everyday", "an agent's file work, step by step", (*bench).everyday},
	{"saving", "snapshot and fork of the Go tree beside btrfs, cp, tar and restic", (*bench).saving},
	{"space", "the store beside restic's, and the size of a fork", (*bench).space},
	{"growth", "snapshot, fork, lookup, create and memory as the files grow many", (*bench).growth},
	{"generations", "reads at the end of a long chain of forks", (*bench).generations},
	{"idle", "memory and CPU of mounted, idle sandboxes", (*bench).idle},
	{"takeover", "the pause that a program sees when the worker is killed", (*bench).takeover},
	{"hugefile", "memory while a huge file is written", (*bench).hugeFile},
	{"neighbour", "read latency while another sandbox writes", (*bench).neighbour},
	{"history", "diff, restore and merge of ten changed files as the files grow many", (*bench).history},
	{"import", "import beside tar through a mount", (*bench).importing},
	{"promote", "promotion beside sha256sum", (*bench).promoting},
	{"scan", "the secret scan of the Go tree", (*bench).scanning},
	{"wear", "what gc leaves of many turns and appends, beside a fresh import", (*bench).wear},
	{"collect", "time and memory of gc as the blobs grow many", (*bench).collecting},
	{"remote", "a host with an empty disk and a bucket 30 ms away, and the requests that work costs", (*bench).remote},
}

func main() {
	log.SetFlags(log.Ltime)
	opts, err := parseOptions(os.Args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	// Signals stay caught to the end, so that a second one cannot cut the clean-up short.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	err = (&bench{options: opts}).run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (b *bench) run(ctx context.Context) error {
	if os.Geteuid() != 0 {
		return errors.New("mounting and emptying the kernel's caches need root; run make bench")
	}
	// Inputs live in memory, so that emptying the caches leaves them warm.
	return withScratch("/dev/shm", func(s *scratch) (err error) {
		if b.inputs, err = newInputs(ctx, s.dir, b.scale); err != nil {
			return err
		}
		if b.report.heading, err = b.describeRun(ctx); err != nil {
			return err
		}
		return errors.Join(b.measureSections(ctx), b.publish())
	})
}

// measureSections goes on after a failure, since the other figures are still worth having.
func (b *bench) measureSections(ctx context.Context) (failures error) {
	for _, s := range b.sections {
		start := time.Now()
		log.Printf("%s: %s", s.name, s.about)
		err := s.measure(b, ctx)
		if err != nil {
			log.Printf("%s: %v", s.name, err)
			b.report.unfinished = append(b.report.unfinished, s.name)
			failures = errors.Join(failures, fmt.Errorf("%s: %w", s.name, err))
		} else {
			log.Printf("%s took %v", s.name, time.Since(start).Round(time.Second))
		}
		if ctx.Err() != nil {
			return errors.Join(errors.New("interrupted"), failures)
		}
	}
	return failures
}

func (b *bench) publish() error {
	_, err := os.Stdout.WriteString(b.report.render(table.text))
	if b.markdown != "" {
		err = errors.Join(err, os.WriteFile(b.markdown, []byte(b.report.render(table.markdown)), 0o644))
	}
	if b.chart != "" && len(b.report.panels) > 0 {
		err = errors.Join(err, os.WriteFile(b.chart, []byte(drawChart(b.report.panels)), 0o644))
	}
	return err
}
