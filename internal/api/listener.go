package api

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/sandbox"
)

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = 30 * time.Second
)

// A listener is one socket being served.
type listener struct {
	socket   net.Listener
	server   *http.Server
	accepted chan struct{} // Closed when no more connections will come.
	open     sync.WaitGroup
	count    atomic.Int64 // Of open connections.
}

// connection is what a request knows of the connection that brought it.
type connection struct {
	net.Conn
	surplus bool // It is beyond the socket's limit, and lives only to say so.
}

type connectionKey struct{}

func connectionOf(r *http.Request) connection { return r.Context().Value(connectionKey{}).(connection) }

// ServeHost serves the host socket until Drain.
func (s *Server) ServeHost(socket net.Listener) {
	s.Serve(socket, s.traced(caller{}, s.dispatch))
}

// Serve serves another protocol of the host's until Drain.
func (s *Server) Serve(socket net.Listener, handler http.Handler) { s.listen(socket, handler, 0) }

// ServeSandbox serves a sandbox's own socket, within the policy's limits, until stop or Drain.
func (s *Server) ServeSandbox(self sandbox.Self, socket net.Listener) (stop func()) {
	limits := s.Socket
	requests := rate.NewLimiter(rate.Limit(limits.RequestsPerSecond), 2*limits.RequestsPerSecond)
	who := caller{tenant: self.Tenant, self: &self.Ref, limits: sandbox.Limits{Snapshots: limits.MaxSnapshots, Artifacts: limits.MaxArtifacts, OwnOnly: true}}
	return s.listen(socket, s.traced(who, func(w http.ResponseWriter, r *http.Request, who *caller) {
		switch {
		case connectionOf(r).surplus:
			w.Header().Set("Connection", "close")
			writeError(w, overLimit(http.StatusTooManyRequests, "a sandbox may have %d connections to its socket; close one and try again", limits.MaxConnections))
		case !requests.Allow():
			w.Header().Set("Retry-After", "1")
			writeError(w, overLimit(http.StatusTooManyRequests, "a sandbox may send %d requests a second; wait a moment and try again", limits.RequestsPerSecond))
		case r.ContentLength > limits.MaxRequestBytes:
			writeError(w, requestTooLarge(limits.MaxRequestBytes))
		default:
			r.Body = http.MaxBytesReader(who.trail.Unwrap(), r.Body, limits.MaxRequestBytes)
			s.dispatch(w, r, who)
		}
	}), int64(limits.MaxConnections))
}

func (s *Server) dispatch(w http.ResponseWriter, r *http.Request, who *caller) {
	who.conn, who.lastRequest = connectionOf(r).Conn, func() { w.Header().Set("Connection", "close") }
	if err := cmp.Or(who.nameTenant(r.Header.Get(client.TenantHeader)), who.trail.nameActor(r.Header.Get(client.ActorHeader))); err != nil {
		writeError(w, replyTo(err))
		return
	}
	// JSON is the only format, and curl -d calls everything a form.
	r.Header.Set("Content-Type", "application/json")
	s.mux.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), callerKey{}, who)))
}

// releaseKey finds the function that ends a request's hold early.
type releaseKey struct{}

// attend keeps whatever a request reads or makes from collection, until its reply has been sent.
func (s *Server) attend(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		release := s.Library.Hold()
		defer release()
		s.Library.Ask()
		handler.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), releaseKey{}, release)))
		s.Process.Answered()
	})
}

// listen serves a socket, with at most maxConnections at once unless that is zero.
func (s *Server) listen(socket net.Listener, handler http.Handler, maxConnections int64) (stop func()) {
	l := &listener{socket: socket, accepted: make(chan struct{})}
	l.server = &http.Server{
		Handler: s.attend(handler), MaxHeaderBytes: maxHeaderBytes, ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout,
		ErrorLog: slog.NewLogLogger(s.Log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			l.open.Add(1)
			count := l.count.Add(1)
			if maxConnections > 0 && count > 2*maxConnections {
				_ = conn.Close() // Even refusals are limited.
			}
			return context.WithValue(ctx, connectionKey{}, connection{conn, maxConnections > 0 && count > maxConnections})
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateClosed {
				l.count.Add(-1)
				l.open.Done()
			}
		},
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.draining.Err() != nil {
		_ = socket.Close() // The next worker serves it.
		return func() {}
	}
	s.listeners[l] = struct{}{}
	go func() {
		defer close(l.accepted)
		_ = l.server.Serve(socket) // It ends when the socket is closed.
	}()
	return func() {
		_ = l.server.Close()
		<-l.accepted
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.listeners, l)
	}
}

// Drain stops accepting on every socket, and answers the connections that it has
// until ctx ends. Unlike http.Server.Shutdown it drops none that was accepted
// and has yet to send its request.
func (s *Server) Drain(ctx context.Context) {
	var drained sync.WaitGroup
	s.mu.Lock()
	s.beginDrain()
	for l := range s.listeners {
		drained.Go(func() {
			_ = l.socket.Close()
			<-l.accepted
			l.server.SetKeepAlivesEnabled(false)
			defer context.AfterFunc(ctx, func() { _ = l.server.Close() })()
			l.open.Wait()
		})
	}
	s.mu.Unlock()
	drained.Wait()
}

// OnDrain has do called once Drain begins.
func (s *Server) OnDrain(do func()) { context.AfterFunc(s.draining, do) }
