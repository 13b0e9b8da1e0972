package bisect

import (
	"context"
	"crypto/rand"
	"strings"

	"github.com/loamfs/loam/client"
)

// OnFork calls use with a throwaway fork of a step. The fork is an ephemeral sandbox
// that a connection holds, so the daemon removes it even if this process is killed.
func OnFork(ctx context.Context, c *client.Client, step client.Step, aws client.AWS, use func(client.RunStarted) error) error {
	held, err := c.StartRun(ctx, client.OpenRequest{
		Sandbox: "bisect-" + strings.ToLower(rand.Text()[:12]),
		Options: client.Options{User: step.User, From: step.Ref, Trial: true, Ephemeral: true, Memories: client.MemoriesReadOnly, AWS: aws},
	})
	if err != nil {
		return err
	}
	err = use(held.RunStarted)
	// A daemon that stopped has ended the fork as well, and the trial's verdict with it.
	if _, endErr := held.End(context.WithoutCancel(ctx)); err == nil {
		return endErr
	}
	return err
}
