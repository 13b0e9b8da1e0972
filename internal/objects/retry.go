package objects

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/smithy-go"

	"github.com/loamfs/loam/internal/fault"
)

const firstPause, longestPause = 20 * time.Millisecond, time.Second

var errStalled = errors.New("it does not answer")

// attempt is the context of one request, and ends when no byte has moved for a while.
// The SDK has no such limit, and a fixed one would fail large objects on slow links.
type attempt struct {
	context.Context
	watchdog *time.Timer
	stall    time.Duration
	began    time.Time
	moving   atomic.Int64 // the time from began to the last byte
}

type watched struct {
	io.Reader
	try *attempt
}

func (w watched) Read(out []byte) (int, error) {
	w.try.watchdog.Reset(w.try.stall)
	count, err := w.Reader.Read(out)
	if count > 0 {
		w.try.moving.Store(int64(time.Since(w.try.began)))
	}
	return count, err
}

func (a *attempt) receiving(body io.Reader) io.Reader { return watched{body, a} }

func (a *attempt) sending(content []byte) io.ReadSeeker {
	// The socket's buffers hide the progress of the last few MiB.
	a.stall += time.Duration(min(len(content), 4<<20)) * time.Second >> 20
	body := bytes.NewReader(content)
	return struct {
		io.Reader
		io.Seeker
	}{watched{body, a}, body}
}

// retry repeats a request until it has a lasting outcome, or patience ends. Time in which bytes moved does not count.
func (b *bucket) retry(ctx context.Context, name string, request func(*attempt) error) error {
	deadline := time.Now().Add(b.patience)
	if err := b.findCredentials(ctx, deadline); err != nil {
		return err
	}
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		moving, err := try(ctx, min(b.patience/2, time.Until(deadline)), request)
		if err == nil {
			return nil
		}
		deadline = deadline.Add(moving)
		if ctx.Err() == nil {
			if lasting := b.explain(err); lasting != nil {
				return fmt.Errorf("%s: %w", b.URL(name), lasting)
			}
		}
		wait := pause/2 + rand.N(pause/2)
		if time.Until(deadline) < wait+b.patience/10 {
			return fault.Unreachable.Errorf("%s cannot be reached: %s", b.URL(name), summary(err))
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return fault.Unreachable.Errorf("%s cannot be reached: %s: %w", b.URL(name), summary(err), context.Cause(ctx))
		}
	}
}

// findCredentials tells a lack of credentials from an outage, which the SDK's errors do not. It caches them.
func (b *bucket) findCredentials(ctx context.Context, deadline time.Time) error {
	bounded, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if _, err := b.credentials.Retrieve(bounded); err != nil && ctx.Err() == nil {
		if errors.As(err, new(*processcreds.ProviderError)) { // Its text may quote the keys that the program printed.
			err = errors.New("the profile's credential_process failed, or printed something else")
		}
		return fault.Refused.Errorf("there are no credentials for %s: %s (%v)", b.URL(""), giveCredentials, err)
	}
	return nil
}

func try(ctx context.Context, stall time.Duration, request func(*attempt) error) (moving time.Duration, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	a := &attempt{Context: ctx, watchdog: time.AfterFunc(stall, func() { cancel(errStalled) }), stall: stall, began: time.Now()}
	defer a.watchdog.Stop()
	if err = request(a); err != nil && ctx.Err() != nil {
		err = errStalled
	}
	return time.Duration(a.moving.Load()), err
}

// explain returns what to tell of a failure, or nil if another attempt may succeed.
func (b *bucket) explain(err error) error {
	var certificate *tls.CertificateVerificationError
	switch status := status(err); {
	case errors.Is(err, ErrExists), errors.Is(err, fault.Other):
		return err
	case isMissing(err):
		return ErrMissing
	case code(err) == "NoSuchBucket":
		return fault.NotFound.Errorf("the bucket %s does not exist: create it first", b.name)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, code(err) == "ExpiredToken", code(err) == "InvalidToken":
		return fault.Refused.Errorf("the credentials were refused (%s): check the AWS_* settings and the bucket's policy", summary(err))
	case status == http.StatusMovedPermanently, code(err) == "AuthorizationHeaderMalformed":
		return fault.Usage.Errorf("the bucket is in another region (%s): set AWS_REGION", summary(err))
	case status == http.StatusNotImplemented:
		return fault.Other.Errorf("the store lacks something that Loam needs, such as conditional writes (%s)", summary(err))
	case errors.As(err, &certificate):
		return fault.Unreachable.Errorf("%v: set AWS_CA_BUNDLE if the store has its own authority", certificate)
	case status == http.StatusConflict, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests,
		code(err) == "RequestTimeout", code(err) == "IncompleteBody":
		return nil
	case status >= 300 && status < 500:
		return fault.Other.Errorf("the store refused the request (%s)", summary(err))
	}
	return nil
}

func isMissing(err error) bool { return code(err) == "NoSuchKey" }

func status(err error) int {
	var reply interface{ HTTPStatusCode() int }
	if errors.As(err, &reply) {
		return reply.HTTPStatusCode()
	}
	return 0
}

func code(err error) string {
	var refusal smithy.APIError
	if errors.As(err, &refusal) {
		return refusal.ErrorCode()
	}
	return ""
}

// summary is the cause of a failure without the SDK's layers around it.
func summary(err error) string {
	var refusal smithy.APIError
	var transport *url.Error
	switch {
	case errors.As(err, &refusal):
		return fmt.Sprintf("HTTP %d %.200q", status(err), refusal.ErrorCode()+": "+refusal.ErrorMessage())
	case errors.As(err, &transport):
		return transport.Err.Error()
	}
	return err.Error()
}
