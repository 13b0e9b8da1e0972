package client

import (
	"context"
	"net/http"
	"time"
)

// Space is what a sandbox, a drive or the whole store took when it was last measured.
type Space struct {
	Measured         time.Time `json:"measured"`
	LogicalBytes     int64     `json:"logical_bytes" doc:"The files of each live state and snapshot, as if they shared nothing."`
	StoredBytes      int64     `json:"stored_bytes" doc:"What is needed after deduplication and compression, whether or not others need it too."`
	ReclaimableBytes int64     `json:"reclaimable_bytes" doc:"For a sandbox or a drive, what nothing else needs, so that removing it lets gc free that. For the store, what gc would free."`
	SavedBytes       int64     `json:"saved_bytes" doc:"By deduplication and compression: logical less stored, or zero."`
}

// MeasureRequest asks for the space of every tenant to be measured.
type MeasureRequest struct {
	IfCheap bool `json:"if_cheap,omitempty" doc:"Do nothing unless the store is small, has no remote, and has no writes to seal."`
}

// Measured is the result of a measurement.
type Measured struct {
	Space *Space `json:"space,omitempty" doc:"Of the store. Absent if it was not cheap to measure."`
}

// Measure walks the store, and so renews the space that Status and List report.
func (c *Client) Measure(ctx context.Context, req MeasureRequest) (Measured, error) {
	return call[Measured](ctx, c, http.MethodPost, "/measure", nil, req)
}
