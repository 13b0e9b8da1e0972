package client

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"
)

// MainStream is the stream of a transcript that a request means if it names none.
const MainStream = "main"

// Appended is the result of an append to a transcript.
type Appended struct {
	Stream   string `json:"stream"`
	Appended int    `json:"appended" doc:"How many entries were added."`
	Dropped  int    `json:"dropped" doc:"How many had a uuid that the stream has already."`
	Entries  int64  `json:"entries" doc:"How many the stream has now."`
	Position int64  `json:"position" doc:"How many have been appended to any stream of the transcript."`
}

// Stream is one named sequence of a transcript's entries.
type Stream struct {
	Name    string    `json:"name"`
	Entries int64     `json:"entries"`
	Bytes   int64     `json:"bytes"`
	Changed time.Time `json:"changed"`
}

// RemovedStreams is the result of a removal from a transcript.
type RemovedStreams struct {
	Streams int   `json:"streams"`
	Entries int64 `json:"entries"`
}

// TranscriptQuery selects entries of a stream. They are numbered from 1.
type TranscriptQuery struct {
	Ref    string // A sandbox, or a snapshot of one.
	Stream string
	After  int64 // Only those with a higher number.
	Last   int64 // If above zero, only this many from the end.
}

// AppendTranscript adds JSON Lines to a stream, all or none, and returns once they are durable.
// It drops an entry whose uuid the stream has.
func (c *Client) AppendTranscript(ctx context.Context, sandbox, stream string, lines io.Reader) (Appended, error) {
	return post[Appended](ctx, c, "/transcript", params("sandbox", sandbox, "stream", stream), lines)
}

// ReadTranscript streams entries as JSON Lines, each as it was given. The caller closes it.
func (c *Client) ReadTranscript(ctx context.Context, query TranscriptQuery) (io.ReadCloser, error) {
	return c.download(ctx, "/transcript", params("sandbox", query.Ref, "stream", query.Stream,
		"after", strconv.FormatInt(query.After, 10), "last", strconv.FormatInt(query.Last, 10)))
}

// ListStreams returns a transcript's streams by name, or only the one that is named.
func (c *Client) ListStreams(ctx context.Context, ref, stream string) ([]Stream, error) {
	return call[[]Stream](ctx, c, http.MethodGet, "/transcript/streams", params("sandbox", ref, "stream", stream), nil)
}

// RemoveTranscript removes one stream from a sandbox's live transcript, or with "" every stream. Snapshots keep theirs.
func (c *Client) RemoveTranscript(ctx context.Context, sandbox, stream string) (RemovedStreams, error) {
	return call[RemovedStreams](ctx, c, http.MethodDelete, "/transcript", params("sandbox", sandbox, "stream", stream), nil)
}
