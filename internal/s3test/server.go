// Package s3test runs an S3 server on loopback for tests and benchmarks, and a
// proxy before it that injects faults and counts what passes.
package s3test

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/johannesboyne/gofakes3"
	"github.com/johannesboyne/gofakes3/backend/s3mem"

	"github.com/loamfs/loam/internal/objects"
)

const (
	// Bucket exists on every Server.
	Bucket = "loam"
	// AccessKey and SecretKey are the credentials of every Server.
	AccessKey, SecretKey = "loam-tests", "loam-tests-secret"

	startLimit = time.Minute
)

// Endpoint is the URL of a Server or of a Proxy.
type Endpoint string

// Env returns the variables that send a process's S3 requests here and nowhere else.
func (e Endpoint) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=" + string(e), "AWS_ENDPOINT_URL_S3=" + string(e), "AWS_REGION=us-east-1",
		"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey, "AWS_SESSION_TOKEN=", "AWS_PROFILE=",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull, "AWS_EC2_METADATA_DISABLED=true",
	}
}

// Open returns the store at a URL behind this endpoint. A patience of zero is the usual one.
func (e Endpoint) Open(url string, patience time.Duration) (objects.Store, error) {
	if err := os.Setenv("AWS_EC2_METADATA_DISABLED", "true"); err != nil {
		return nil, err
	}
	return objects.OpenS3(context.Background(), url,
		objects.S3Options{Endpoint: string(e), AccessKey: AccessKey, SecretKey: SecretKey, Patience: patience})
}

// NewRemote returns the URL of an empty prefix in Bucket.
func NewRemote() string { return "s3://" + Bucket + "/" + strings.ToLower(rand.Text()) }

// Server is a running S3 server.
type Server struct {
	Endpoint
	Name string
	// Real is false for the stand-in, which checks no credentials.
	Real bool
	// Stop ends the server.
	Stop func()
}

// New starts a server that stops with the test.
func New(t testing.TB) *Server {
	t.Helper()
	server, err := Start(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if t.Cleanup(server.Stop); !server.Real {
		t.Log("this test uses gofakes3 in place of a real S3 server")
	}
	return server
}

// Start runs, with its data in dir, the server that LOAM_S3_SERVER names: minio, seaweedfs or
// gofakes3. The default is MinIO, or else gofakes3 if that is not on the PATH.
func Start(dir string) (server *Server, err error) {
	usual := "minio"
	if _, err := exec.LookPath(usual); err != nil {
		usual = "gofakes3"
	}
	switch name := cmp.Or(os.Getenv("LOAM_S3_SERVER"), usual); name {
	case "minio":
		server, err = startMinIO(dir)
	case "seaweedfs":
		server, err = startSeaweedFS(dir)
	case "gofakes3":
		fake := httptest.NewServer(gofakes3.New(s3mem.New()).Server())
		server = &Server{Endpoint: Endpoint(fake.URL), Name: name, Stop: fake.Close}
	default:
		err = fmt.Errorf("LOAM_S3_SERVER is %q: set it to minio, seaweedfs or gofakes3", name)
	}
	if err != nil {
		return nil, err
	}
	if err := server.createBucket(); err != nil {
		server.Stop()
		output, _ := os.ReadFile(filepath.Join(dir, logName))
		return nil, fmt.Errorf("%s did not start: %w\n%s", server.Name, err, output)
	}
	return server, nil
}

// awaitWrites outlasts the warm-up of SeaweedFS, which may take one object and then stall for some 15 seconds.
func awaitWrites(client *s3.Client) error {
	for range 2 {
		object := &s3.PutObjectInput{Bucket: aws.String(Bucket), Key: aws.String("ready"), Body: strings.NewReader(strings.Repeat("x", 1<<20))}
		if _, err := client.PutObject(context.Background(), object); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) client() *s3.Client {
	return s3.New(s3.Options{
		BaseEndpoint: aws.String(string(s.Endpoint)), UsePathStyle: true, Region: "us-east-1", Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""), HTTPClient: &http.Client{Timeout: startLimit},
	})
}

// KeepVersions turns on the bucket's versioning, so that a plain deletion frees nothing.
func (s *Server) KeepVersions() error {
	_, err := s.client().PutBucketVersioning(context.Background(), &s3.PutBucketVersioningInput{
		Bucket: aws.String(Bucket), VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	return err
}

func (s *Server) createBucket() error {
	client := s.client()
	for deadline := time.Now().Add(startLimit); ; time.Sleep(20 * time.Millisecond) {
		_, err := client.CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: aws.String(Bucket)})
		if err == nil {
			return awaitWrites(client)
		}
		if time.Now().After(deadline) {
			return err
		}
	}
}
