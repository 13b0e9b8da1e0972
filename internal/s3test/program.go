package s3test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
)

const (
	loopback = "127.0.0.1"
	logName  = "log"
)

func startMinIO(dir string) (*Server, error) {
	ports, err := freePorts(1)
	if err != nil {
		return nil, err
	}
	minio := exec.Command("minio", "server", "--quiet", "--address", net.JoinHostPort(loopback, ports[0]), filepath.Join(dir, "data"))
	minio.Env = []string{
		"MINIO_ROOT_USER=" + AccessKey, "MINIO_ROOT_PASSWORD=" + SecretKey, "MINIO_UPDATE=off", "MINIO_BROWSER=off",
		"MINIO_API_REQUESTS_MAX=1000", // The default follows free memory, and can be below what one host sends.
	}
	return startProgram("MinIO", minio, dir, ports[0])
}

func startSeaweedFS(dir string) (*Server, error) {
	parts := []string{"s3", "master", "volume", "filer"}
	ports, err := freePorts(2 * len(parts))
	if err != nil {
		return nil, err
	}
	weed := exec.Command("weed", "server", "-dir", dir, "-ip", loopback, "-ip.bind", loopback, "-master.telemetry=false",
		"-master.volumeSizeLimitMB", "256", "-volume.max", "64", "-s3", "-s3.ip.bind", loopback, "-s3.port.iceberg", "0",
		"-s3.localSocket", "s3.sock", "-filer.localSocket", "filer.sock")
	for i, part := range parts {
		weed.Args = append(weed.Args, "-"+part+".port", ports[2*i], "-"+part+".port.grpc", ports[2*i+1])
	}
	weed.Env = []string{"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey}
	server, err := startProgram("SeaweedFS", weed, dir, ports[0])
	if err != nil {
		return nil, err
	}
	kill := server.Stop
	server.Stop = func() {
		kill()
		for i, part := range parts {
			_ = os.Remove("/tmp/seaweedfs-" + part + "-grpc-" + ports[2*i+1] + ".sock") // No flag moves these.
		}
	}
	return server, nil
}

func freePorts(count int) (ports []string, err error) {
	for range count {
		listener, err := net.Listen("tcp", loopback+":0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		ports = append(ports, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}

// startProgram starts a server that cannot outlive this process.
func startProgram(name string, program *exec.Cmd, dir, port string) (*Server, error) {
	log, err := os.Create(filepath.Join(dir, logName))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	program.Dir, program.Stdout, program.Stderr = dir, log, log
	program.Env = append(program.Env, "HOME="+dir, "TMPDIR="+dir, "AWS_EC2_METADATA_DISABLED=true")
	program.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, stop, stopped := make(chan error), make(chan struct{}), make(chan struct{})
	go func() {
		// The signal follows the death of the thread that started it.
		runtime.LockOSThread()
		defer close(stopped)
		err := program.Start()
		if started <- err; err == nil {
			<-stop
			_, _ = program.Process.Kill(), program.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	endpoint := Endpoint("http://" + net.JoinHostPort(loopback, port))
	return &Server{Endpoint: endpoint, Name: name, Real: true, Stop: func() { close(stop); <-stopped }}, nil
}
