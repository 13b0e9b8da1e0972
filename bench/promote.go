package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/loamfs/loam/client"
)

// promoting times a promotion with the scan off, and sha256sum of the same bytes on the native disk.
func (b *bench) promoting(ctx context.Context) error {
	var promotions, sums, extra samples
	bytes := 2 * b.scale.largeFile
	err := b.eachRound(func(s *scratch) error {
		content, err := newNoise(bytes)
		if err != nil {
			return err
		}
		d, err := b.startWithoutScan(ctx, s)
		if err != nil {
			return err
		}
		workspace, err := d.mount(ctx, mainSandbox)
		if err != nil {
			return err
		}
		for _, path := range []string{s.path("native"), filepath.Join(workspace, "large")} {
			if err := content.create(ctx, path); err != nil {
				return err
			}
		}
		if err := d.snapshot(ctx, mainSandbox, ""); err != nil {
			return err
		}
		// A new worker has no memory left from the write, which the promotion could reuse unseen.
		if err := d.restart(); err != nil {
			return err
		}
		before, err := d.memory(residentNow)
		if err != nil {
			return err
		}
		var printed string
		var promoted client.Artifact
		err = sums.time(func() (err error) { printed, err = shell{}.output(ctx, "sha256sum", s.path("native")); return err })
		if err == nil {
			err = promotions.time(func() (err error) {
				promoted, err = d.Promote(ctx, client.PromoteRequest{Sandbox: mainSandbox, Path: "large"})
				return err
			})
		}
		if err != nil {
			return err
		}
		if !strings.HasPrefix(printed, promoted.SHA256+" ") {
			return fmt.Errorf("the artifact's hash is %s, and sha256sum printed %s", promoted.SHA256, printed)
		}
		peak, err := d.memory(residentPeak)
		extra.add(peak - before)
		return err
	})
	if err != nil {
		return err
	}
	speed := atMost("Promoting "+size(float64(bytes))+" with the scan off, beside sha256sum", promotions.median()/sums.median(), 1.5)
	speed.remark = seconds(promotions.median()) + " and " + seconds(sums.median())
	b.report.judge(speed, under("Extra memory for that promotion", extra.median(), 128*mib, size))
	return nil
}

func (b *bench) startWithoutScan(ctx context.Context, s *scratch) (*daemon, error) {
	home, err := s.mkdir("home")
	if err != nil {
		return nil, err
	}
	for name, text := range map[string]string{"config.toml": `policy = "policy.toml"`, "policy.toml": "[promote]\nscan_secrets = false"} {
		if err := os.WriteFile(filepath.Join(home, name), []byte(text), 0o644); err != nil {
			return nil, err
		}
	}
	return b.startDaemon(ctx, s)
}
