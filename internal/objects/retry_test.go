package objects

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/loamfs/loam/internal/fault"
)

func TestASlowTransferThatBreaksIsRepeatedButNotForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := &bucket{credentials: credentials.NewStaticCredentialsProvider("key", "secret", ""), patience: Patience}
		breaking := func(times int) error {
			return b.retry(t.Context(), "object", func(try *attempt) error {
				for body := try.receiving(strings.NewReader(strings.Repeat("x", 30))); ; time.Sleep(time.Second) {
					if _, err := body.Read(make([]byte, 1)); err != nil {
						break
					}
				}
				if times--; times >= 0 {
					return io.ErrUnexpectedEOF
				}
				return try.Err()
			})
		}
		if err := breaking(2); err != nil {
			t.Error(err)
		}
		if err := breaking(100); !errors.Is(err, fault.Unreachable) {
			t.Errorf("a transfer that always breaks gave %v", err)
		}
	})
}
