package s3test

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
)

// Fault is what a Proxy does to one request.
type Fault int

// The faults.
const (
	Pass Fault = iota
	// Drop closes the connection, and the server sees nothing.
	Drop
	// Hang answers nothing until the client gives up, and the server sees nothing.
	Hang
	// Fail answers 503, and the server sees nothing.
	Fail
	// Collide answers 409, as S3 does when conditional writes race.
	Collide
	// LoseReply lets the server act, and then closes the connection.
	LoseReply
	// CutBody closes the connection halfway through the reply's body.
	CutBody
	// IgnoreCondition makes a create-only write replace the object.
	IgnoreCondition
	// Deny answers 403, as after credentials were revoked.
	Deny
)

// Traffic is what has passed a Proxy.
type Traffic struct {
	Gets, Lists, Puts, Deletes int
	// Uploaded and Downloaded are the bytes of bodies.
	Uploaded, Downloaded int64
	// InSeries is the longest chain of requests in which each began after the reply to the one before.
	InSeries int
}

// Proxy stands before a Server.
type Proxy struct {
	Endpoint
	front  *httptest.Server
	target string
	onward *http.Transport

	mu      sync.Mutex
	delay   time.Duration
	decide  func(*http.Request) Fault
	traffic *Traffic
}

// NewProxy starts a proxy, which must be closed.
func (s *Server) NewProxy() *Proxy {
	p := &Proxy{
		target: strings.TrimPrefix(string(s.Endpoint), "http://"), traffic: &Traffic{},
		onward: &http.Transport{MaxIdleConnsPerHost: 256, DisableCompression: true},
	}
	p.front = httptest.NewServer(http.HandlerFunc(p.serve))
	p.Endpoint = Endpoint(p.front.URL)
	return p
}

// Close stops the proxy.
func (p *Proxy) Close() {
	_ = p.front.Listener.Close()
	p.front.CloseClientConnections()
	p.front.Close()
	p.onward.CloseIdleConnections()
}

// Delay adds a time to each request from now on.
func (p *Proxy) Delay(delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.delay = delay
}

// Inject has decide choose the fate of each request from now on; nil passes all. Calls
// of decide overlap, and one that blocks holds its request back, whether or not the client still waits.
func (p *Proxy) Inject(decide func(*http.Request) Fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.decide = decide
}

// Always is an argument for Inject.
func Always(fault Fault) func(*http.Request) Fault {
	return func(*http.Request) Fault { return fault }
}

// Take returns the traffic of the requests that began since the last call.
func (p *Proxy) Take() Traffic {
	p.mu.Lock()
	defer p.mu.Unlock()
	taken := *p.traffic
	p.traffic = &Traffic{}
	return taken
}

func (p *Proxy) serve(out http.ResponseWriter, request *http.Request) {
	body := bytes.NewBuffer(make([]byte, 0, max(request.ContentLength, 0)+bytes.MinRead))
	if _, err := body.ReadFrom(request.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
	p.mu.Lock()
	traffic, place, delay, decide := p.traffic, p.traffic.InSeries+1, p.delay, p.decide
	traffic.count(request, body.Len())
	p.mu.Unlock()
	time.Sleep(delay)
	fault := Pass
	if decide != nil {
		fault = decide(request)
	}
	switch fault {
	case Hang:
		<-request.Context().Done()
		panic(http.ErrAbortHandler)
	case Drop:
		panic(http.ErrAbortHandler)
	case Fail:
		refuse(out, http.StatusServiceUnavailable, "SlowDown")
		return
	case Deny:
		refuse(out, http.StatusForbidden, "AccessDenied")
		return
	case Collide:
		refuse(out, http.StatusConflict, "ConditionalRequestConflict")
		return
	}
	reply, err := p.forward(request, body.Bytes(), fault)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	defer reply.Body.Close()
	p.mu.Lock()
	traffic.InSeries = max(traffic.InSeries, place)
	p.mu.Unlock()
	if fault == LoseReply {
		panic(http.ErrAbortHandler)
	}
	maps.Copy(out.Header(), reply.Header)
	out.WriteHeader(reply.StatusCode)
	counted := counter{out, p, traffic}
	if fault == CutBody && reply.ContentLength > 0 {
		_, _ = io.CopyN(counted, reply.Body, reply.ContentLength/2)
		_ = http.NewResponseController(out).Flush()
		panic(http.ErrAbortHandler)
	}
	_, _ = io.CopyBuffer(counted, reply.Body, make([]byte, min(max(reply.ContentLength, 4<<10), 256<<10)))
}

// forward keeps the Host header, which the signature covers.
func (p *Proxy) forward(request *http.Request, body []byte, fault Fault) (*http.Response, error) {
	onward, err := http.NewRequest(request.Method, "http://"+p.target+request.RequestURI, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	onward.Host, onward.Header = request.Host, request.Header
	if fault == IgnoreCondition && request.Method == http.MethodPut {
		onward.Header.Del("If-None-Match")
		err = v4.NewSigner().SignHTTP(onward.Context(), aws.Credentials{AccessKeyID: AccessKey, SecretAccessKey: SecretKey},
			onward, onward.Header.Get("X-Amz-Content-Sha256"), "s3", "us-east-1", time.Now())
		if err != nil {
			return nil, err
		}
	}
	return p.onward.RoundTrip(onward)
}

func refuse(out http.ResponseWriter, status int, code string) {
	out.WriteHeader(status)
	_, _ = io.WriteString(out, "<Error><Code>"+code+"</Code><Message>injected</Message></Error>")
}

func (t *Traffic) count(request *http.Request, bodyBytes int) {
	t.Uploaded += int64(bodyBytes)
	switch {
	case request.Method == http.MethodPut:
		t.Puts++
	case request.Method == http.MethodDelete:
		t.Deletes++
	case request.URL.Query().Has("list-type"):
		t.Lists++
	default:
		t.Gets++
	}
}

// counter counts bytes before the client can have them.
type counter struct {
	out     io.Writer
	proxy   *Proxy
	traffic *Traffic
}

func (c counter) Write(data []byte) (int, error) {
	c.proxy.mu.Lock()
	c.traffic.Downloaded += int64(len(data))
	c.proxy.mu.Unlock()
	return c.out.Write(data)
}
