package external

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/objects"
)

func writeConfig(t *testing.T, path, content string) {
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestNoCredentialsAreTakenFromTheProcess(t *testing.T) {
	var requests atomic.Int64
	tree := serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	endpoint, config := tree.login.EndpointURL, filepath.Join(t.TempDir(), "config")
	t.Setenv("AWS_ACCESS_KEY_ID", "the-daemon's")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "own")
	// Whatever the SDK might ask for the process's credentials is this server too.
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", endpoint)
	t.Setenv("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "")
	writeConfig(t, config, "[default]\nregion = us-east-1\n[profile role]\nregion = us-east-1\nrole_arn = arn:aws:iam::1:role/r\ncredential_source = Environment\n")
	for _, access := range []objects.Access{{}, {AccessKeyID: "half"}, {Profile: "default"}, {Profile: "role"}, {Profile: "absent"}} {
		access.EndpointURL, access.ConfigFile = endpoint, config
		if err := tree.Check(t.Context(), objects.Login{Access: access}); !errors.Is(err, fault.Refused) || requests.Swap(0) > 0 {
			t.Errorf("%+v was not refused before any request: %v", access, err)
		}
	}
}

func TestAnErrorQuotesNoKeyThatAProgramPrinted(t *testing.T) {
	tree, config := serve(t, &bucket{}), filepath.Join(t.TempDir(), "config")
	writeConfig(t, config, "[default]\ncredential_process = echo export AWS_SECRET_ACCESS_KEY=hush\n")
	err := tree.Check(t.Context(), objects.Login{Access: objects.Access{EndpointURL: tree.login.EndpointURL, Profile: "default", ConfigFile: config}})
	if !errors.Is(err, fault.Refused) || !strings.Contains(err.Error(), "credential_process") || strings.Contains(err.Error(), "hush") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyALoginThatWorksReplacesTheOneInUse(t *testing.T) {
	b, config := &bucket{keys: []string{"p/a"}}, filepath.Join(t.TempDir(), "config")
	var signer atomic.Value
	tree := serve(t, http.HandlerFunc(func(out http.ResponseWriter, request *http.Request) {
		_, scope, _ := strings.Cut(request.Header.Get("Authorization"), "Credential=")
		key, _, _ := strings.Cut(scope, "/")
		if signer.Store(key); key == "revoked" {
			out.WriteHeader(http.StatusForbidden)
			return
		}
		b.ServeHTTP(out, request)
	}))
	login := objects.Login{Access: objects.Access{EndpointURL: tree.login.EndpointURL, Profile: "default", ConfigFile: config}}
	for _, step := range []struct{ written, used string }{{"revoked", "made"}, {"first", "first"}, {"renewed", "renewed"}, {"revoked", "renewed"}} {
		writeConfig(t, config, "[default]\naws_secret_access_key = s\naws_access_key_id = "+step.written)
		if err := tree.Check(t.Context(), login); (err == nil) != (step.written == step.used) {
			t.Errorf("the check of %q gave %v", step.written, err)
		}
		if _, err := tree.Lookup(t.Context(), "", "a"); err != nil || signer.Load() != step.used {
			t.Errorf("after %q a lookup was signed by %q, want %q: %v", step.written, signer.Load(), step.used, err)
		}
	}
}

func TestACheckThatGivesUpFailsNoReader(t *testing.T) {
	tree := serve(t, &bucket{keys: []string{"p/a"}})
	late, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	if err := tree.Check(late, tree.login); !errors.Is(err, fault.Unreachable) || tree.Failure() == nil {
		t.Errorf("the check gave %v, and the tree reports %v", err, tree.Failure())
	}
	if _, err := tree.Lookup(t.Context(), "", "a"); err != nil || tree.Failure() != nil {
		t.Errorf("the lookup gave %v, and the tree reports %v", err, tree.Failure())
	}
}
