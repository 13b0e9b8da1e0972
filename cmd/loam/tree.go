package main

import (
	"strings"

	"github.com/loamfs/loam/client"
)

// maxIndent keeps the drawing of a long line of forks linear in their number.
const maxIndent = 24

func showTree(in *invocation, c *client.Client) error {
	user, err := in.user()
	if err != nil {
		return err
	}
	branches, err := c.Tree(in.ctx, client.TreeRequest{User: user})
	if err != nil {
		return err
	}
	return in.print(branches, func(p *page) {
		listed, forks := map[string]bool{}, map[string][]client.Branch{}
		for _, b := range branches {
			listed[b.Ref] = true
		}
		for _, b := range branches {
			if listed[b.Parent] {
				forks[b.Parent] = append(forks[b.Parent], b)
			}
		}
		for _, b := range branches {
			if !listed[b.Parent] {
				p.branch(b, forks, "", "", 0)
			}
		}
	})
}

func (p *page) branch(b client.Branch, forks map[string][]client.Branch, lead, indent string, depth int) {
	notes := []string{b.Ref}
	if b.Parent != "" {
		notes = append(notes, "from "+b.Parent+"@"+b.ForkPoint)
	} else if b.ForkPoint != "" {
		notes = append(notes, "its origin was removed")
	}
	if len(b.Includes) > 0 {
		notes = append(notes, "includes "+strings.Join(b.Includes, ", "))
	}
	if b.Mounted {
		notes = append(notes, "mounted")
	}
	p.linef("%s%s", lead, strings.Join(notes, "  "))
	for i, fork := range forks[b.Ref] {
		twig, below := "├── ", "│   "
		if i == len(forks[b.Ref])-1 {
			twig, below = "└── ", "    "
		}
		if depth >= maxIndent {
			below = ""
		}
		p.branch(fork, forks, indent+twig, indent+below, depth+1)
	}
}
