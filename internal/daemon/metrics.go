package daemon

import (
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/supervisor"
	"github.com/loamfs/loam/snapshot"
)

const (
	metricsDeposit = "metrics"
	// Anyone who can reach the address may connect, and must not use up the worker's descriptors.
	maxScrapers   = 32
	scrapeTimeout = 10 * time.Second
)

// A monitor is what --metrics serves. No label holds a name, so neither does whatever stores them.
type monitor struct {
	socket    net.Listener // Nil if none are served.
	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

// openMonitor has the supervisor keep the socket, so that a scrape waits for the next worker, and no later worker can fail to bind it.
func openMonitor(address string, keeper *supervisor.Worker) (m *monitor, err error) {
	m = &monitor{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{Name: "loam_requests_total", Help: "Requests of the control API, on every socket."},
			[]string{"operation", "outcome"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: "loam_request_duration_seconds", Help: "From a request's header to the end of its reply.",
			Buckets: prometheus.ExponentialBuckets(0.001, 4, 9)}, []string{"operation"}),
	}
	if held, ok := keeper.Held()[metricsDeposit]; ok {
		m.socket, err = net.FileListener(held.Files[0])
		return m, errors.Join(err, held.Files[0].Close())
	} else if address == "" {
		return m, nil
	}
	if m.socket, err = net.Listen("tcp", address); err != nil {
		return nil, fault.Usage.Errorf("cannot serve metrics at %.100q (%v); give a free HOST:PORT of this machine, such as 127.0.0.1:9464", address, err)
	}
	file, err := m.socket.(*net.TCPListener).File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return m, keeper.Deposit(metricsDeposit, supervisor.Item{Files: []*os.File{file}})
}

func (m *monitor) observe(operation, outcome string, took time.Duration) {
	m.requests.WithLabelValues(operation, outcome).Inc()
	m.durations.WithLabelValues(operation).Observe(took.Seconds())
}

// serve answers until the API's server is drained.
func (m *monitor) serve(w *worker) {
	if m.socket == nil {
		return
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(m.registry(w), promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /health", func(reply http.ResponseWriter, _ *http.Request) {
		health := w.server.Health()
		if reply.Header().Set("Content-Type", "application/json"); !health.Healthy {
			reply.WriteHeader(http.StatusServiceUnavailable)
		}
		_ = json.NewEncoder(reply).Encode(health) // The caller may have gone.
	})
	server := &http.Server{Handler: mux, ReadTimeout: scrapeTimeout, WriteTimeout: scrapeTimeout, MaxHeaderBytes: 16 << 10,
		ConnState: limitConnections(maxScrapers), ErrorLog: slog.NewLogLogger(w.log.Handler(), slog.LevelWarn)}
	w.log.Info("serving metrics", "address", m.socket.Addr())
	w.server.OnDrain(func() { _ = m.socket.Close() }) // New scrapes then wait for the next worker.
	go func() { _ = server.Serve(m.socket) }()
}

func limitConnections(limit int64) func(net.Conn, http.ConnState) {
	var open atomic.Int64
	return func(conn net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			open.Add(-1)
		} else if state == http.StateNew && open.Add(1) > limit {
			_ = conn.Close() // The server then finds it closed.
		}
	}
}

func (m *monitor) registry(w *worker) *prometheus.Registry {
	r := prometheus.NewRegistry()
	r.MustRegister(m.requests, m.durations, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	gauge := func(name, help string, labels prometheus.Labels, value func() float64) {
		r.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: "loam_" + name, Help: help, ConstLabels: labels}, value))
	}
	counter := func(name, help string, value func() float64) {
		r.MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{Name: "loam_" + name, Help: help}, value))
	}
	gauge("build_info", "The worker's version.", prometheus.Labels{"version": Version()}, func() float64 { return 1 })
	gauge("health_problems", "How many health checks fail.", nil, func() float64 { return float64(len(w.server.Health().Problems)) })
	gauge("mounts", "Mounted sandboxes and snapshots.", nil, func() float64 { return float64(w.sandboxes.MountCount()) })
	gauge("stored_bytes", "After deduplication and compression.", nil, func() float64 { return float64(w.library.StoredBytes()) })
	gauge("disk_free_bytes", "What the home's disk still takes.", nil, func() float64 { return float64(w.library.Room()) })
	counter("audit_records_total", "The number of this host's newest audit record.", func() float64 { return float64(w.library.Audit().Last()) })
	if !w.library.HasRemote() {
		return r
	}
	remote := func() *snapshot.RemoteStatus { return w.library.RemoteStatus("") }
	gauge("remote_unsent_bytes", "Data that the bucket lacks.", nil, func() float64 { return float64(remote().UnsentBytes) })
	gauge("remote_unsent_seconds", "The age of the oldest change that the bucket lacks.", nil, func() float64 {
		if since := remote().UnsentSince; !since.IsZero() {
			return time.Since(since).Seconds()
		}
		return 0
	})
	gauge("remote_cache_bytes", "What this disk keeps of the bucket.", nil, func() float64 { return float64(remote().CacheBytes) })
	counter("remote_read_bytes_total", "Fetched for a reader that waited.", func() float64 { return float64(remote().ReadBytes) })
	counter("remote_prefetched_bytes_total", "Fetched ahead of any reader.", func() float64 { return float64(remote().PrefetchedBytes) })
	return r
}
