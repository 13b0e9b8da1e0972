package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"

	"github.com/danielgtaylor/huma/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

var statuses = map[fault.Kind]int{
	fault.Other:       http.StatusInternalServerError,
	fault.Usage:       http.StatusBadRequest,
	fault.NotFound:    http.StatusNotFound,
	fault.Conflict:    http.StatusConflict,
	fault.Refused:     http.StatusForbidden,
	fault.Damaged:     http.StatusInternalServerError,
	fault.Unreachable: http.StatusServiceUnavailable,
}

// errorReply is client.ErrorReply with its status.
type errorReply struct {
	Reply  client.Error `json:"error"`
	status int
}

func (e *errorReply) Error() string  { return e.Reply.Message }
func (e *errorReply) GetStatus() int { return e.status }

var errDiskFull = errors.New(`no space left on the disk of Loam's home; remove what you can with "loam rm", run "loam gc", and try again`)

func replyTo(err error) *errorReply {
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return requestTooLarge(tooLarge.Limit)
	}
	kind := fault.KindOf(err)
	if kind == fault.Other && errors.Is(err, syscall.EDQUOT) {
		kind = fault.Refused
	}
	if kind == fault.Other && errors.Is(err, syscall.ENOSPC) {
		err = errDiskFull
	}
	return &errorReply{client.Error{Code: client.Code(kind), Message: strings.ReplaceAll(err.Error(), "\n", "; ")}, statuses[kind]}
}

func overLimit(status int, format string, args ...any) *errorReply {
	return &errorReply{client.Error{Code: client.Refused, Message: fmt.Sprintf(format, args...)}, status}
}

func requestTooLarge(limit int64) *errorReply {
	return overLimit(http.StatusRequestEntityTooLarge, "a sandbox's request may have %d bytes; send less, or raise max_request_size in the policy", limit)
}

func writeError(w http.ResponseWriter, reply *errorReply) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(reply.status)
	_ = json.NewEncoder(w).Encode(reply) // The caller may have gone.
}

// The requests that huma itself turns away get the same form of reply as all others.
func init() {
	huma.NewError = func(status int, message string, causes ...error) huma.StatusError {
		for _, cause := range causes {
			if _, tooLarge := errors.AsType[*http.MaxBytesError](cause); tooLarge {
				status = http.StatusRequestEntityTooLarge
			}
		}
		if status == http.StatusRequestEntityTooLarge {
			return overLimit(status, "the request is larger than this socket takes; send less")
		}
		if len(causes) > 0 {
			// Only the place and the rule: the value could be a secret.
			if detail, ok := errors.AsType[*huma.ErrorDetail](causes[0]); ok {
				message = fmt.Sprintf("%.200s at %.100q", detail.Message, detail.Location)
			}
		}
		return replyTo(fault.Usage.Errorf("invalid request: %s; see docs/openapi.json", message))
	}
	huma.NewErrorWithContext = func(ctx huma.Context, status int, message string, causes ...error) huma.StatusError {
		err := huma.NewError(status, message, causes...)
		if reply, ok := err.(*errorReply); ok && ctx != nil && reply.Reply.Code == client.Usage {
			reply.Reply.Message += callerOf(ctx.Context()).trail.server.mismatch(ctx.Header(client.VersionHeader))
		}
		return err
	}
}
