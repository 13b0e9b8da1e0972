package main

import (
	"os"
	"strings"
)

// A screen is text for a terminal, or for a pipe.
type screen struct {
	strings.Builder
	terminal, coloured bool
}

type colour string

const (
	bold   colour = "1"
	red    colour = "31"
	green  colour = "32"
	yellow colour = "33"
	cyan   colour = "36"
)

func (in *invocation) screen() *screen {
	terminal := isTerminal(in.stdout)
	return &screen{terminal: terminal, coloured: terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
}

func (s *screen) paint(c colour, text string) string {
	if !s.coloured || c == "" {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + "\x1b[m"
}
