// Package s3test runs an S3 server on loopback for tests and benchmarks, and a
// proxy before it that injects faults and counts what passes.
package s3test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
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
		t.Log("MinIO is not installed, so this test uses gofakes3")
	}
	return server
}

// Start runs MinIO with its data in dir. If that is not on the PATH, and
// LOAM_REQUIRE_MINIO is not set, it runs gofakes3 in this process.
func Start(dir string) (server *Server, err error) {
	if _, missing := exec.LookPath("minio"); missing == nil || os.Getenv("LOAM_REQUIRE_MINIO") != "" {
		if server, err = startMinIO(dir); err != nil {
			return nil, err
		}
	} else {
		fake := httptest.NewServer(gofakes3.New(s3mem.New()).Server())
		server = &Server{Endpoint: Endpoint(fake.URL), Stop: fake.Close}
	}
	if err := server.createBucket(); err != nil {
		server.Stop()
		output, _ := os.ReadFile(filepath.Join(dir, "log"))
		return nil, fmt.Errorf("the S3 server did not start: %w\n%s", err, output)
	}
	return server, nil
}

func startMinIO(dir string) (*Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	address := listener.Addr().String()
	_ = listener.Close()
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	minio := exec.Command("minio", "server", "--quiet", "--address", address, filepath.Join(dir, "data"))
	minio.Env = []string{
		"HOME=" + dir, "MINIO_ROOT_USER=" + AccessKey, "MINIO_ROOT_PASSWORD=" + SecretKey, "MINIO_UPDATE=off", "MINIO_BROWSER=off",
		"MINIO_API_REQUESTS_MAX=1000", // The default follows free memory, and can be below what one host sends.
	}
	minio.Stdout, minio.Stderr = log, log
	minio.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, stop, stopped := make(chan error), make(chan struct{}), make(chan struct{})
	go func() {
		// The signal follows the death of the thread that started it.
		runtime.LockOSThread()
		defer close(stopped)
		err := minio.Start()
		if started <- err; err == nil {
			<-stop
			_, _ = minio.Process.Kill(), minio.Wait()
		}
	}()
	return &Server{Endpoint: Endpoint("http://" + address), Real: true, Stop: func() { close(stop); <-stopped }}, <-started
}

func (s *Server) createBucket() error {
	client := s3.New(s3.Options{
		BaseEndpoint: aws.String(string(s.Endpoint)), UsePathStyle: true, Region: "us-east-1", Retryer: aws.NopRetryer{},
		Credentials: credentials.NewStaticCredentialsProvider(AccessKey, SecretKey, ""), HTTPClient: &http.Client{Timeout: startLimit},
	})
	for deadline := time.Now().Add(startLimit); ; time.Sleep(20 * time.Millisecond) {
		_, err := client.CreateBucket(context.Background(), &s3.CreateBucketInput{Bucket: aws.String(Bucket)})
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}
