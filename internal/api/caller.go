package api

import (
	"cmp"
	"context"
	"net"
	"strings"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/artifact"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/sandbox"
)

// A caller is who sent a request. All of it comes from the socket, except the
// tenant of a request on the host socket.
type caller struct {
	tenant string
	self   *ref.Ref // Nil on the host socket.
	limits sandbox.Limits
	trail  *trail

	conn        net.Conn
	lastRequest func() // Makes the server let go of conn after this reply.
}

type callerKey struct{}

func callerOf(ctx context.Context) *caller { return ctx.Value(callerKey{}).(*caller) }

// errOutOfScope is decided from the request alone, so it says nothing of what exists.
var errOutOfScope = fault.Refused.Errorf("a sandbox's own socket reaches only that sandbox; name it as %q", client.Self)

// nameTenant takes the tenant that a request names, if the socket leaves it open.
func (c *caller) nameTenant(tenant string) error {
	if c.self == nil {
		c.tenant = cmp.Or(tenant, client.DefaultTenant)
		return ref.CheckName("tenant", c.tenant)
	}
	if tenant != "" && tenant != c.tenant {
		return errOutOfScope
	}
	return nil
}

// may refuses a verb that is not the caller's.
func (c *caller) may(verb policy.Verb, socket policy.Socket) error {
	switch {
	case c.self == nil:
		return nil
	case verb == hostOnly:
		return fault.Refused.Errorf("that cannot be done from inside a sandbox; ask on the host socket")
	case c.self.Snapshot != "" && verb != policy.VerbLs && verb != policy.VerbCat:
		return fault.Refused.Errorf("the socket of a mounted snapshot can only ls and cat it; ask on the host socket")
	}
	return socket.Allow(verb)
}

// ref parses a ref and keeps it within the caller's scope. Every name that a
// sandbox sends goes through here.
func (c *caller) ref(text string) (ref.Ref, error) {
	r, err := ref.Parse(text)
	switch {
	case c.self == nil:
		return r, err
	case r.Kind != ref.Sandbox || r.Name != client.Self && r.Name != c.self.Name:
		return ref.Ref{}, errOutOfScope
	case c.self.Snapshot == "":
		return c.self.At(r.Snapshot), err
	case r.Snapshot != "" && r.Snapshot != c.self.Snapshot:
		return ref.Ref{}, errOutOfScope
	}
	return *c.self, err
}

// sandbox is ref for a request that only a sandbox can answer.
func (c *caller) sandbox(text string) (ref.Ref, error) {
	r, err := c.ref(text)
	if err != nil {
		return r, err
	}
	return ref.ParseSandbox(r.String())
}

func (c *caller) ofArtifacts() artifact.Caller {
	who := artifact.Caller{Tenant: c.tenant, Limits: c.limits, Ref: c.ref}
	if c.self != nil {
		who.Self = c.self.Name
	}
	return who
}

// artifactOwner returns the sandbox whose artifacts are meant. On the host socket that may be none.
func (c *caller) artifactOwner(text string) (string, error) {
	if text == "" && c.self == nil {
		return "", nil
	}
	r, err := c.sandbox(cmp.Or(text, client.Self))
	if err == nil && r.Snapshot != "" {
		err = fault.Usage.Errorf("artifacts belong to a sandbox, not to its snapshots; leave out the @")
	}
	return r.Name, err
}

// optionalRef is ref, and gives the zero Ref for none.
func (c *caller) optionalRef(text string) (ref.Ref, error) {
	if text == "" {
		return ref.Ref{}, nil
	}
	return c.ref(text)
}

// mayFork keeps a sandbox's forks as confined as itself, and under names of its
// own, since a taken name would show that another sandbox exists.
func (c *caller) mayFork(req client.ForkRequest) error {
	if c.self != nil && (req.User != "" || req.Memories != "" || !strings.HasPrefix(req.Name, c.self.Name+".")) {
		return fault.Refused.Errorf("a fork made from inside keeps the user and the memories mode, and its name starts with %q", c.self.Name+".")
	}
	return nil
}
