package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/internal/fault"
)

// A commandLine is the arguments sorted by role. urfave/cli would take a flag
// after an operand for another operand, so it is given the flags alone.
type commandLine struct {
	verbs    []string
	flags    []string // Each is one word: --name or --name=value.
	operands []string
	tail     []string // The command to run.
	json     bool
	help     bool
}

func (l commandLine) ordered() []string {
	if l.help {
		return slices.Concat([]string{"loam"}, l.verbs, []string{"--help"})
	}
	return slices.Concat([]string{"loam"}, l.verbs, l.flags)
}

func (l commandLine) misuse(format string, args ...any) error {
	return fault.Usage.Errorf("%s; see \"%s --help\"", fmt.Sprintf(format, args...), strings.Join(append([]string{"loam"}, l.verbs...), " "))
}

// arrange sorts args, in which flags may stand anywhere before "--".
func arrange(root command, args []string) (line commandLine, err error) {
	if end := slices.Index(args, "--"); end >= 0 {
		args, line.tail = args[:end], args[end+1:]
	}
	line.json = slices.Contains(args, "--json") || slices.Contains(args, "--json=true")
	line.help = len(args) == 0
	current := root
	for i := 0; i < len(args); i++ {
		word := args[i]
		sub, isVerb := current.subcommand(word)
		switch {
		case word == "-h" || word == "--help" || word == "help" && i == 0:
			line.help = true
		case word == "--version" && len(line.verbs) == 0:
			args = slices.Concat(args[:i+1], []string{"version"}, args[i+1:])
		case strings.HasPrefix(word, "-") && word != "-":
			name, _, hasValue := strings.Cut(strings.TrimLeft(word, "-"), "=")
			if !hasValue && current.takesValue(name) {
				if i++; i == len(args) {
					return line, line.misuse("%s needs a value", word)
				}
				word += "=" + args[i]
			}
			line.flags = append(line.flags, word)
		case isVerb:
			current, line.verbs = sub, append(line.verbs, word)
		case len(current.subcommands) > 0:
			return line, line.unknownVerb(current, word)
		default:
			line.operands = append(line.operands, word)
		}
	}
	if line.help {
		return line, nil
	}
	if !current.runsCommand {
		line.operands, line.tail = append(line.operands, line.tail...), nil
	}
	return line, line.check(current)
}

// takesValue looks at the commands below c too, since a flag may come before its verb.
func (c command) takesValue(name string) bool {
	if flag := c.flag(name); flag != nil {
		_, isToggle := flag.(*cli.BoolFlag)
		return !isToggle
	}
	return slices.ContainsFunc(c.subcommands, func(sub command) bool { return sub.takesValue(name) })
}

func (c command) flag(name string) cli.Flag {
	for _, flag := range c.allFlags() {
		if slices.Contains(flag.Names(), name) {
			return flag
		}
	}
	return nil
}

func (l commandLine) unknownVerb(group command, word string) error {
	if err := l.checkFlags(group, group.takesAnywhere); err != nil {
		return err
	}
	return l.misuse("unknown command %.60q%s", word, didYouMean(group.suggestVerb(word)))
}

func (c command) takesAnywhere(name string) bool {
	return c.flag(name) != nil || slices.ContainsFunc(c.subcommands, func(sub command) bool { return sub.takesAnywhere(name) })
}

func (l commandLine) checkFlags(c command, known func(name string) bool) error {
	for _, word := range l.flags {
		spelt, value, hasValue := strings.Cut(word, "=")
		switch name := strings.TrimPrefix(spelt[1:], "-"); {
		case !known(name) && c.runsCommand && l.tail == nil:
			return l.misuse("unknown flag %.60q (the command to run goes after --)", spelt)
		case !known(name):
			return l.misuse("unknown flag %.60q%s", spelt, didYouMean(c.suggestFlag(name)))
		case hasValue && value == "":
			// Most often an unset variable; falling back to the default could mix up users or homes.
			return l.misuse("%s is empty", spelt)
		}
	}
	return nil
}

func (l commandLine) check(c command) error {
	if err := l.checkFlags(c, func(name string) bool { return c.flag(name) != nil }); err != nil {
		return err
	}
	names := strings.Fields(c.operands)
	given := len(l.operands)
	switch {
	case c.action == nil:
		return l.misuse("a command is missing")
	case given < len(names) && !strings.HasPrefix(names[given], "["):
		return l.misuse("%s is missing (example: %s)", names[given], c.example)
	case c.runsCommand && len(l.tail) == 0:
		return l.misuse("the command to run must follow -- (example: %s)", c.example)
	case given > len(names):
		return l.misuse("surplus argument %.60q (example: %s)", l.operands[len(names)], c.example)
	case slices.Contains(l.operands, ""):
		return l.misuse("%s is empty", names[slices.Index(l.operands, "")])
	}
	return nil
}
