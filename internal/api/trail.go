package api

import (
	"cmp"
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"golang.org/x/sys/unix"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/audit"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
)

const maxActorBytes = 256

var actorParameter = huma.Param{
	Name: client.ActorHeader, In: "header", Schema: &huma.Schema{Type: huma.TypeString},
	Description: "Whom the caller acts for, percent-encoded. The audit record keeps it as a claim.",
}

// Every refusal is recorded, and every request that is not a GET, with these exceptions.
var (
	// exports hand out a whole tree or an artifact.
	exports = []string{"export", "get-artifact", "get-bundle"}
	// routine is like the use of a mount, has a record of its own, or changes nothing.
	routine = []string{"write-file", "edit-file", "delete-file", "append-transcript", "begin-op", "commit-op", "fail-op", "steps", "measure"}
)

// unknownOperation stands for a method and a path that the API lacks.
const unknownOperation = "unknown"

// A trail is one request's way into the audit record. It is also the request's ResponseWriter,
// so it learns of every refusal wherever that is made, and records before the reply's first byte.
type trail struct {
	http.ResponseWriter
	server *Server
	caller *caller
	conn   net.Conn

	wanted  bool // whatever its outcome
	entry   audit.Entry
	more    []audit.Entry // what the request led to, with only what differs from entry
	request any
	end     func() // of the note that it is under way

	status  int
	outcome string // Empty until it is known.
}

// traced gives each request its own copy of a caller, with a trail.
func (s *Server) traced(who caller, serve func(http.ResponseWriter, *http.Request, *caller)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, pattern := s.mux.Handler(r)
		began, c, route := time.Now(), new(who), s.routes[pattern]
		t := &trail{ResponseWriter: w, server: s, caller: c, conn: connectionOf(r).Conn, end: func() {}}
		t.entry.Action = cmp.Or(route.id, unknownOperation)
		t.wanted = slices.Contains(exports, route.id) || route.id != "" && route.method != http.MethodGet && !slices.Contains(routine, route.id)
		c.trail = t
		w.Header().Set(client.VersionHeader, s.Version)
		defer func() {
			t.conclude(client.Error{Code: client.Failed}) // Only after a panic is that still open.
			if s.Observe != nil {
				s.Observe(t.entry.Action, t.outcome, time.Since(began))
			}
		}()
		serve(t, r, c)
		t.conclude(client.Error{})
	})
}

func (t *trail) nameActor(header string) error {
	actor, err := url.PathUnescape(header)
	if err != nil || !ref.IsText(actor, maxActorBytes) {
		return fault.Usage.Errorf("invalid actor; use up to %d bytes of printable text, which the header %s has percent-encoded", maxActorBytes, client.ActorHeader)
	}
	t.entry.Actor = actor
	return nil
}

// Unwrap is for http.ResponseController.
func (t *trail) Unwrap() http.ResponseWriter { return t.ResponseWriter }

func (t *trail) WriteHeader(status int) {
	t.status = status
	t.ResponseWriter.WriteHeader(status)
}

// Write counts on an error's reply being written whole.
func (t *trail) Write(p []byte) (int, error) {
	if t.outcome == "" {
		var reply client.ErrorReply
		if t.status >= http.StatusBadRequest && json.Unmarshal(p, &reply) != nil {
			reply.Error.Code = client.Usage // An unsatisfiable Range.
		}
		t.conclude(reply.Error)
	}
	return t.ResponseWriter.Write(p)
}

// asks takes a handler's input before the handler runs.
func (t *trail) asks(in any) {
	if b, ok := in.(interface{ content() any }); ok {
		in = b.content()
	}
	if t.request = in; t.wanted {
		if t.nameRequest(); t.wanted {
			t.sign()
			t.end = t.server.Library.Audit().Begin(t.entry)
		}
	}
}

func (t *trail) conclude(failure client.Error) {
	if t.outcome != "" {
		return
	}
	defer t.end()
	t.outcome = cmp.Or(string(failure.Code), t.entry.Outcome, client.Done)
	if failure.Code == client.Refused {
		if t.entry.Reason = failure.Message; !t.wanted {
			t.nameRequest()
		}
	} else if !t.wanted {
		return
	}
	t.entry.Outcome = t.outcome
	t.sign()
	entries := []audit.Entry{t.entry}
	for _, more := range t.more {
		e := t.entry
		e.Action, e.Outcome, e.Reason, e.About, e.Others = more.Action, more.Outcome, more.Reason, more.About, more.Others
		entries = append(entries, e)
	}
	log := t.server.Library.Audit()
	if log.Record(entries...); t.entry.Action == "erase" && t.outcome == client.Done {
		_ = log.Send() // The erasure stands either way, and the background tries again.
		_ = log.Flush()
	}
}

// sign adds who asks. An owner that is unknown before the request may be known after it, and the other way round.
func (t *trail) sign() {
	e, c := &t.entry, t.caller
	e.Tenant = cmp.Or(t.server.Library.Audit().Owner(c.tenant, ""), e.Tenant)
	if e.Via, e.UID = client.ViaHost, peerOf(t.conn); c.self != nil {
		e.Via, e.Budget = client.ViaSandbox, c.tenant+"/"+c.self.String()
		e.About.Ref = cmp.Or(e.About.Ref, c.self.String())
	}
	t.own(&e.About)
	for i := range e.Others {
		t.own(&e.Others[i])
	}
	if e.About.Owner == 0 && e.About.Ref == "" && e.About.Artifact == "" && e.ClaimsOwner == 0 {
		e.About.Owner = e.Tenant
	}
}

// own finds whose a subject is.
func (t *trail) own(subject *audit.Subject) {
	if r, err := t.caller.ref(subject.Ref); err == nil {
		subject.Owner = cmp.Or(t.server.Sandboxes.OwnerOf(t.caller.tenant, r), subject.Owner)
	}
}

// peerOf returns the user id of the process that connected, or nil.
func peerOf(conn net.Conn) (uid *uint32) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return nil
	}
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { // A closed connection has no peer.
			if peer, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
				uid = &peer.Uid
			}
		})
	}
	return uid
}
