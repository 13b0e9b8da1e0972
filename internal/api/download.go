package api

import (
	"errors"
	"io"
	"net/http"
	"strconv"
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
}

// send reads the first block before it writes the header, so that a request
// for the place where an earlier one failed gets the error itself.
func (d download) send(w http.ResponseWriter, failed func(error) *errorReply) {
	if d.done != nil {
		defer d.done()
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
			w.Header().Set("Content-Type", d.mediaType)
			w.Header().Set("Content-Length", strconv.FormatInt(left, 10))
		}
		if _, err := w.Write(block); err != nil {
			return
		}
		at, left = at+int64(len(block)), left-int64(len(block))
	}
}
