package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"syscall"
)

// Code is a class of failure. It is an error itself, so errors.Is(err, client.NotFound) works.
type Code string

// The codes of the control API.
const (
	Failed      Code = "failed"
	Usage       Code = "usage"
	NotFound    Code = "not_found"
	Conflict    Code = "conflict"
	Refused     Code = "refused"
	Damaged     Code = "damaged"
	Unreachable Code = "unreachable"
)

func (c Code) Error() string { return string(c) }

// Error is a failure that the daemon reported, or a failure to reach it.
type Error struct {
	Code    Code   `json:"code" enum:"failed,usage,not_found,conflict,refused,damaged,unreachable"`
	Message string `json:"message" doc:"One line: the cause and the next step."`
}

func (e *Error) Error() string { return e.Message }

// Unwrap returns the code.
func (e *Error) Unwrap() error { return e.Code }

// ErrorReply is the body of every response whose status is 400 or above.
type ErrorReply struct {
	Error Error `json:"error"`
}

func errorOf(resp *http.Response) error {
	var reply ErrorReply
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil || reply.Error.Code == "" {
		return &Error{Failed, fmt.Sprintf("the socket answered %q, which is not a reply of Loam's; check --socket", resp.Status)}
	}
	return &reply.Error
}

func (c *Client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if wrapped := (*url.Error)(nil); errors.As(err, &wrapped) {
		err = wrapped.Err
	}
	switch {
	case errors.Is(err, syscall.ENOENT), errors.Is(err, syscall.ECONNREFUSED):
		return &Error{Unreachable, fmt.Sprintf("no daemon answers at %q; start one with \"loam daemon --detach\"", c.socket)}
	case errors.Is(err, syscall.EACCES):
		return &Error{Unreachable, fmt.Sprintf("permission to use %q is denied; run as the daemon's user or join its group", c.socket)}
	}
	return &Error{Unreachable, fmt.Sprintf("lost the daemon at %q (%v); see \"loam status\" before you try again", c.socket, err)}
}
