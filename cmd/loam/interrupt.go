package main

import (
	"cmp"
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/loamfs/loam/client"
)

// unwinding is how long an interrupted action gets to return. A read or write of a pipe ignores its context.
const unwinding = time.Second

// interruptible lets an action clean up after a signal, and then exits as a shell reports one.
// Without it a signal ends the process at once, and the closed connection cancels the request.
func interruptible(action func(*invocation, *client.Client) error) func(*invocation, *client.Client) error {
	return func(in *invocation, c *client.Client) error {
		signals := make(chan os.Signal, 1)
		for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM} {
			if !signal.Ignored(s) {
				signal.Notify(signals, s)
			}
		}
		defer signal.Stop(signals)
		ctx, cancel := context.WithCancelCause(in.ctx)
		defer cancel(nil)
		in.ctx = ctx
		done := make(chan error, 1)
		go func() { done <- action(in, c) }()
		var abandon <-chan time.Time
		for {
			select {
			case s := <-signals:
				signal.Stop(signals) // A second one ends the process at once.
				number, _ := s.(syscall.Signal)
				cancel(commandStatus(128 + number))
				abandon = time.After(unwinding)
			case <-abandon:
				if !in.mustCleanUp.Load() {
					return context.Cause(ctx)
				}
			case err := <-done:
				if err == nil {
					return nil
				}
				return cmp.Or(context.Cause(ctx), err)
			}
		}
	}
}
