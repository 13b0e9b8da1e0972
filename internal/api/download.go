package api

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"reflect"
	"strconv"
	"time"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"

	"github.com/loamfs/loam/internal/fault"
)

const (
	octetStream   = "application/octet-stream"
	downloadBlock = 1 << 20
)

// A download is a reply that is a file's bytes.
type download struct {
	content   *io.SectionReader
	offset    int64
	mediaType string
	done      func() // May be nil.

	// A download with a tag has a file's name too, and answers the Range and If-Range headers.
	tag, name       string
	ranges, ifRange string
}

func (d download) setHeader(header http.Header) {
	header.Set("Content-Type", d.mediaType)
	if d.tag == "" {
		return
	}
	header.Set("ETag", `"`+d.tag+`"`)
	header.Set("Accept-Ranges", "bytes")
	// An agent wrote the bytes and the name, so a browser behind a proxy must neither run nor guess at them.
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": d.name}))
	header.Set("X-Content-Type-Options", "nosniff")
}

func (d download) sendRanges(w http.ResponseWriter) {
	d.setHeader(w.Header())
	asked := &http.Request{Method: http.MethodGet, Header: http.Header{"Range": {d.ranges}, "If-Range": {d.ifRange}}}
	http.ServeContent(w, asked, "", time.Time{}, d.content)
}

// send reads the first block before it writes the header, so that a request
// for the place where an earlier one failed gets the error itself.
func (d download) send(w http.ResponseWriter, failed func(error) *errorReply) {
	if d.done != nil {
		defer d.done()
	}
	if d.ranges != "" && d.offset > 0 {
		writeError(w, failed(fault.Usage.Errorf("the request has an offset and a Range; give one of them")))
		return
	} else if d.ranges != "" {
		d.sendRanges(w)
		return
	}
	left := max(0, d.content.Size()-d.offset)
	block := make([]byte, min(left, downloadBlock))
	for at, first := d.offset, true; first || left > 0; first = false {
		block = block[:min(left, downloadBlock)]
		if n, err := d.content.ReadAt(block, at); n < len(block) {
			if !first {
				panic(http.ErrAbortHandler)
			}
			if errors.Is(err, io.EOF) {
				err = errors.New("the file shrank while it was being read; try again, or read it from a snapshot")
			}
			writeError(w, failed(err))
			return
		}
		if first {
			d.setHeader(w.Header())
			w.Header().Set("Content-Length", strconv.FormatInt(left, 10))
		}
		if _, err := w.Write(block); err != nil {
			return
		}
		at, left = at+int64(len(block)), left-int64(len(block))
	}
}

// handleDownload registers a route whose reply is a file's bytes.
func handleDownload[In any](s *Server, r route, handler func(*caller, *In) (download, error)) {
	op := s.operation(r)
	op.Responses = map[string]*huma.Response{
		"200": {
			Description: "The bytes from the offset on. A reply shorter than its Content-Length failed; asking again from where it stopped gives the error.",
			Content:     map[string]*huma.MediaType{octetStream: {Schema: &huma.Schema{Type: huma.TypeString, Format: "binary"}}},
		},
		"default": {
			Description: "Error",
			Content:     map[string]*huma.MediaType{"application/json": {Schema: s.api.OpenAPI().Components.Schemas.Schema(reflect.TypeFor[errorReply](), true, "")}},
		},
	}
	huma.Register(s.api, op, func(ctx context.Context, in *In) (*huma.StreamResponse, error) {
		c := callerOf(ctx)
		c.trail.asks(in)
		d, err := handler(c, in)
		if err != nil {
			return nil, s.failed(r, err)
		}
		return &huma.StreamResponse{Body: func(ctx huma.Context) {
			_, w := humago.Unwrap(ctx)
			d.send(w, func(err error) *errorReply { return s.failed(r, err) })
		}}, nil
	})
}
