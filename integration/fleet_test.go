package integration

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/s3test"
)

// A fleet is a prefix on a real S3 server, and the key file of the hosts that use it.
type fleet struct {
	t       *testing.T
	server  *s3test.Server
	url     string
	keyFile string
}

func newFleet(t *testing.T) *fleet {
	return &fleet{t, s3test.New(t), s3test.NewRemote(), filepath.Join(t.TempDir(), "loam.key")}
}

func (f *fleet) flags() []string { return []string{"--remote", f.url, "--key-file", f.keyFile} }

// newHost prepares an empty home that reaches the bucket through a proxy of its own.
func (f *fleet) newHost() (*machine, *s3test.Proxy) {
	proxy := f.server.NewProxy()
	f.t.Cleanup(proxy.Close)
	m := newMachine(f.t)
	f.t.Cleanup(func() { proxy.Inject(nil) })
	m.env = append(m.env, proxy.Env()...)
	return m, proxy
}

func (f *fleet) startHost() (*machine, *s3test.Proxy) {
	m, proxy := f.newHost()
	m.start(f.flags()...)
	return m, proxy
}

func (m *machine) remote() client.RemoteStatus { return *ask[client.Status](m, "status").Remote }

// runUntilTold returns once a run has begun. Finish has it do one last command.
func (m *machine) runUntilTold(sandbox string, flags ...string) (finish func(last string) outcome) {
	waiting := m.command(slices.Concat([]string{"run", sandbox}, flags, []string{"--", "sh", "-c", `echo early > file; read line; eval "$line"`})...)
	input, err := waiting.StdinPipe()
	check(m.t, err)
	ended := make(chan outcome, 1)
	go func() { ended <- capture(waiting) }()
	m.eventually("the run has written", func() bool { return m.try("cat", sandbox+":/workspace/file").stdout == "early\n" })
	return func(last string) outcome {
		_, err := fmt.Fprintln(input, last)
		check(m.t, err)
		return <-ended
	}
}
