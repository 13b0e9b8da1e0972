package objects_test

import (
	"bytes"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/internal/s3test"
)

func once(fault s3test.Fault) func(*http.Request) s3test.Fault {
	var struck atomic.Bool
	return func(*http.Request) s3test.Fault {
		if struck.Swap(true) {
			return s3test.Pass
		}
		return fault
	}
}

func wantNamed(t *testing.T, err error, kind fault.Kind, cause string) {
	t.Helper()
	if err == nil || fault.KindOf(err) != kind || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want a failure of kind %q that says %q", err, kind, cause)
	}
}

func TestS3(t *testing.T) {
	server := s3test.New(t)
	proxy := server.NewProxy()
	defer proxy.Close()
	ctx := t.Context()

	t.Run("each call outlasts a fault", func(t *testing.T) {
		store, content := must(proxy.Open(s3test.NewRemote(), 0)), bytes.Repeat([]byte("content"), 50_000)
		for _, fault := range []s3test.Fault{s3test.Drop, s3test.Fail, s3test.Collide, s3test.LoseReply, s3test.CutBody} {
			proxy.Inject(once(fault))
			want(t, store.Create(ctx, "object", content), nil)
			proxy.Inject(once(fault))
			want(t, store.Create(ctx, "object", []byte("other")), objects.ErrExists)
			proxy.Inject(once(fault))
			whole, part := must(store.Get(ctx, "object")), make([]byte, 200_000)
			proxy.Inject(once(fault))
			count := must(store.Read(ctx, "object", 5, part))
			proxy.Inject(once(fault))
			if listed := must(store.List(ctx, "", "", 5)); len(listed) != 1 || !bytes.Equal(whole, content) || !bytes.Equal(part[:count], content[5:200_005]) {
				t.Errorf("fault %d changed a result", fault)
			}
			proxy.Inject(once(fault))
			want(t, store.Delete(ctx, "object"), nil)
		}
	})

	t.Run("an outage fails calls and needs no restart", func(t *testing.T) {
		store := must(proxy.Open(s3test.NewRemote(), 300*time.Millisecond))
		for _, outage := range []s3test.Fault{s3test.Hang, s3test.Drop, s3test.Fail} {
			proxy.Inject(s3test.Always(outage))
			_, err := store.Get(ctx, "object")
			wantNamed(t, err, fault.Unreachable, store.URL("object")+" cannot be reached")
		}
		proxy.Inject(nil)
		for err := error(fault.Unreachable); err != nil; err = store.Create(ctx, "object", nil) {
			want(t, err, fault.Unreachable) // A busy machine can outlast this patience.
		}
	})

	t.Run("the proxy counts", func(t *testing.T) {
		store := must(proxy.Open(s3test.NewRemote(), 0))
		proxy.Take()
		want(t, store.Create(ctx, "object", make([]byte, 100)), nil)
		must(store.Read(ctx, "object", 0, make([]byte, 30)))
		if got := proxy.Take(); got != (s3test.Traffic{Gets: 1, Puts: 1, Uploaded: 100, Downloaded: 30, InSeries: 2}) {
			t.Errorf("counted %+v", got)
		}
	})

	t.Run("bad input is named", func(t *testing.T) {
		for _, url := range []string{"", "bucket/prefix", "s3://", "s3:///prefix", "s3://a b/c", "s3://bucket/a//b", "s3://bucket/../b", "file://relative"} {
			_, err := proxy.Open(url, 0)
			wantNamed(t, err, fault.Usage, "s3://BUCKET/PREFIX")
		}
		_, err := objects.Open(ctx, "file://"+t.TempDir()+"/absent")
		wantNamed(t, err, fault.NotFound, "not a directory")

		absent := must(proxy.Open("s3://absent/prefix/", 0))
		_, err = absent.List(ctx, "", "", 1) // Not a write, for which SeaweedFS would make the bucket.
		wantNamed(t, err, fault.NotFound, "bucket absent does not exist")
		_, err = absent.Get(ctx, "object")
		wantNamed(t, err, fault.NotFound, "bucket absent does not exist")

		proxy.Inject(s3test.Always(s3test.IgnoreCondition))
		careless := must(proxy.Open(s3test.NewRemote(), 0))
		wantNamed(t, objects.Probe(ctx, careless), fault.Other, "ignores conditional writes")
		if left := must(careless.List(ctx, "", "", 1)); len(left) > 0 {
			t.Errorf("the probe left %v", left)
		}
	})

	t.Run("wrong credentials are named", func(t *testing.T) {
		if !server.Real {
			t.Skip("gofakes3 checks no credentials")
		}
		options := objects.S3Options{Endpoint: string(server.Endpoint), AccessKey: s3test.AccessKey, SecretKey: "wrong"}
		_, err := must(objects.OpenS3(ctx, s3test.NewRemote(), options)).List(ctx, "", "", 1)
		wantNamed(t, err, fault.Refused, "credentials were refused")
	})

	t.Run("missing credentials are named", func(t *testing.T) {
		for _, variable := range append(server.Env(), "AWS_ACCESS_KEY_ID=", "AWS_SECRET_ACCESS_KEY=",
			"AWS_WEB_IDENTITY_TOKEN_FILE=", "AWS_CONTAINER_CREDENTIALS_FULL_URI=", "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI=") {
			name, value, _ := strings.Cut(variable, "=")
			t.Setenv(name, value)
		}
		_, err := must(objects.Open(ctx, s3test.NewRemote())).Get(ctx, "object")
		wantNamed(t, err, fault.Refused, "no credentials")
	})
}
