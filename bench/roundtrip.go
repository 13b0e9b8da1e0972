package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// roundTrip times a stat that the kernel may not answer from its cache. On a FUSE filesystem that is
// one request, with next to no work behind it.
func (b *bench) roundTrip(ctx context.Context) error {
	filesystems, err := b.filesystems(ctx)
	if err != nil {
		return err
	}
	type costs struct {
		filesystem
		busy, rested samples
	}
	var all []*costs
	for _, f := range filesystems {
		all = append(all, &costs{filesystem: f})
	}
	for number := range b.rounds {
		for _, c := range rotated(all, number) {
			err := c.use(ctx, func(p place) error {
				file, err := os.Create(filepath.Join(p.dir, "probe"))
				if err != nil {
					return err
				}
				_, err = b.settle(ctx)
				return errors.Join(err, c.busy.addStats(file, b.scale.roundTrips, 0),
					c.rested.addStats(file, b.scale.roundTrips/100, time.Millisecond), file.Close())
			})
			if err != nil {
				return err
			}
		}
	}
	t := table{title: "A FUSE round trip", rows: [][]string{{"Uncached stat", "Back to back", "After 1 ms of rest"}}}
	for _, c := range all {
		t.add(c.name, seconds(c.busy.median()), seconds(c.rested.median()))
	}
	b.report.tables = append(b.report.tables, t)
	return nil
}

func (s *samples) addStats(file *os.File, calls int, rest time.Duration) error {
	var stat unix.Statx_t
	fd := int(file.Fd())
	for range calls {
		if rest > 0 {
			pause(rest)
		}
		err := s.time(func() error {
			return unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_BASIC_STATS, &stat)
		})
		if err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
	}
	return nil
}
