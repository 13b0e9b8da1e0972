package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"time"
)

// Via says where a request came from.
type Via string

// The sources of audit records.
const (
	ViaHost    Via = "host"    // the host socket
	ViaSandbox Via = "sandbox" // the own socket of the sandbox that the record is about
	ViaPlugin  Via = "plugin"  // the volume plugin's socket
	ViaDaemon  Via = "daemon"  // nobody asked
)

// The outcomes of an audit record, besides the codes of errors.
const (
	Done        = "done"
	Interrupted = "interrupted" // The daemon died first, so it may or may not have taken effect.
)

// AuditSubject is what an audit record is about. Once its owner is erased, only Owner and Erased remain.
type AuditSubject struct {
	Owner    string   `json:"owner,omitempty" doc:"The opaque id of the user or the tenant. Absent, with all names, if the request named nothing that has an owner."`
	Erased   bool     `json:"erased,omitempty"`
	User     string   `json:"user,omitempty" doc:"Absent for what is the tenant's."`
	Ref      string   `json:"ref,omitempty"`
	Snapshot string   `json:"snapshot,omitempty" doc:"The id of the snapshot that was taken or used. For a restore, a merge or an import, of the undo snapshot."`
	Name     string   `json:"name,omitempty" doc:"Of a snapshot, an artifact or a transcript's stream."`
	Artifact string   `json:"artifact,omitempty" doc:"An artifact's id."`
	Version  int      `json:"version,omitempty"`
	Paths    []string `json:"paths,omitempty" doc:"At most 1 KiB of them. What is cut short ends in an ellipsis."`
}

// AuditRecord says who did what, or was refused it.
type AuditRecord struct {
	Chain     string    `json:"chain" doc:"The id of the chain. Each host has one."`
	Host      string    `json:"host"`
	Number    uint64    `json:"number" doc:"Counts the chain's records from 1, over all tenants."`
	Hash      string    `json:"hash" doc:"Of this record and all before it in the chain."`
	Time      time.Time `json:"time"`
	Action    string    `json:"action" doc:"The id of an operation of this API, or of the daemon's own work."`
	Outcome   string    `json:"outcome" doc:"done, interrupted, or the code of an error."`
	Via       Via       `json:"via" enum:"host,sandbox,plugin,daemon"`
	UID       *uint32   `json:"uid,omitempty" doc:"Of the process at the other end of the socket."`
	Actor     string    `json:"actor,omitempty" doc:"The caller's own claim, which nothing checks."`
	Overrides []string  `json:"overrides,omitempty" doc:"Such as force or prefer=source."`
	Reason    string    `json:"reason,omitempty" doc:"Why it was refused, or why the daemon acted."`
	Coalesced uint64    `json:"coalesced,omitempty" doc:"The record stands for this many with its action and outcome, and has the names of the first."`
	AuditSubject
	Others []AuditSubject `json:"others,omitempty" doc:"What else it names, such as the source of a fork."`
}

// AuditLine is one line of a stream of records, and has one of its fields. A line with an error is the last.
type AuditLine struct {
	Record  *AuditRecord `json:"record,omitempty"`
	Reached *uint64      `json:"reached,omitempty" doc:"Among events: all up to this number have been sent, or did not match."`
	Error   *Error       `json:"error,omitempty"`
}

// AuditFilter chooses records. Each field that is set must match.
type AuditFilter struct {
	User    string
	Owner   string // The opaque id, which still finds the records of an erased user.
	Sandbox string // Or drive/NAME, or memories/USER.
	Actions []string
	Outcome string // Done, Interrupted or a Code.
	Since   time.Time
}

func (f AuditFilter) query() url.Values {
	query := params("user", f.User, "owner", f.Owner, "sandbox", f.Sandbox, "outcome", f.Outcome)
	query["action"] = f.Actions
	if !f.Since.IsZero() {
		query.Set("since", f.Since.Format(time.RFC3339Nano))
	}
	return query
}

// AuditChain describes the records of one host.
type AuditChain struct {
	Chain   string `json:"chain"`
	Host    string `json:"host"`
	First   uint64 `json:"first" doc:"Above 1 once retention has cut it."`
	Last    uint64 `json:"last"`
	Records uint64 `json:"records"`
	Hash    string `json:"hash" doc:"Of the last record."`
}

// AuditVerified is the outcome of verifying every chain.
type AuditVerified struct {
	Chains   []AuditChain `json:"chains"`
	Problems []string     `json:"problems" doc:"The first 100. None means that every chain is whole."`
}

// Audit yields the tenant's audit records from every host, oldest first. An error comes last.
func (c *Client) Audit(ctx context.Context, filter AuditFilter) iter.Seq2[AuditRecord, error] {
	return func(yield func(AuditRecord, error) bool) {
		resp, err := c.send(ctx, http.MethodGet, "/audit", filter.query(), nil)
		if err == nil {
			defer resp.Body.Close()
			for line, failure := range c.lines(ctx, resp) {
				if err = failure; line.Record != nil && !yield(*line.Record, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(AuditRecord{}, err)
		}
	}
}

// lines yields a stream of records. An error comes last, and with its line if the daemon sent it.
func (c *Client) lines(ctx context.Context, resp *http.Response) iter.Seq2[AuditLine, error] {
	return func(yield func(AuditLine, error) bool) {
		for decoder := json.NewDecoder(resp.Body); ; {
			var line AuditLine
			switch err := decoder.Decode(&line); {
			case errors.Is(err, io.EOF):
			case err != nil:
				yield(AuditLine{}, c.unreadable(ctx, resp, err))
			case line.Error != nil:
				yield(line, line.Error)
			case yield(line, nil):
				continue
			}
			return
		}
	}
}

// VerifyAudit checks the chain of every host, for all tenants.
func (c *Client) VerifyAudit(ctx context.Context) (AuditVerified, error) {
	return call[AuditVerified](ctx, c, http.MethodGet, "/audit/verification", nil, nil)
}
