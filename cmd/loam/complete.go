package main

import (
	"context"
	"embed"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
)

//go:embed completions
var completionScripts embed.FS

// filesOffer asks the script to complete the name of one of the host's files.
const filesOffer = ":files"

// choiceList finds the values at the end of a flag's usage, such as ": shared, ro or fork".
var choiceList = regexp.MustCompile(`: ((?:[a-z]+, )*[a-z]+) or ([a-z]+)(?:;|$)`)

func printCompletion(in *invocation) error {
	script, err := completionScripts.ReadFile("completions/loam." + in.operand(0))
	if err != nil {
		return fault.Usage.Errorf("there is no completion for %.40q; use bash, zsh or fish", in.operand(0))
	}
	return in.printText("script", string(script))
}

// An offer is a word that could stand at the cursor.
type offer struct{ word, meaning string }

func offersOf(before string, words []string, after string) (offers []offer) {
	for _, word := range words {
		offers = append(offers, offer{word: before + word + after})
	}
	return offers
}

// complete prints one offer on each line, with its meaning after a tab.
func complete(in *invocation) error {
	typed, partial := in.tail[:len(in.tail)-1], in.tail[len(in.tail)-1]
	var lines page
	for _, o := range in.offers(typed, partial) {
		if strings.HasPrefix(o.word, partial) || o.word == filesOffer {
			lines.row(o.word, o.meaning)
		}
	}
	_, err := in.stdout.Write([]byte(lines.String()))
	return err
}

func (in *invocation) offers(typed []string, partial string) (offers []offer) {
	current := rootCommand()
	line, _ := arrange(current, typed) // The line is not finished.
	for _, verb := range line.verbs {
		current, _ = current.subcommand(verb)
	}
	in.adoptLocation(line.flags)
	last := ""
	if len(typed) > 0 {
		last = typed[len(typed)-1]
	}
	flagName, value, hasValue := strings.Cut(partial, "=")
	switch operands := strings.Fields(current.operands); {
	case current.runsCommand && slices.Contains(typed, "--"):
		return nil // The command's files are not the host's.
	case strings.HasPrefix(last, "-") && current.takesValue(strings.TrimLeft(last, "-")):
		return in.valueOffers(current.flag(strings.TrimLeft(last, "-")), "", partial)
	case strings.HasPrefix(partial, "-") && hasValue:
		return in.valueOffers(current.flag(strings.TrimLeft(flagName, "-")), flagName+"=", value)
	case strings.HasPrefix(partial, "-"):
		for _, flag := range append(current.allFlags(), cli.HelpFlag) {
			offers = append(offers, offer{"--" + flag.Names()[0], strings.ReplaceAll(usageOf(flag), "`", "")})
		}
	case len(line.operands) >= len(operands):
		for _, sub := range current.visibleCommands() {
			offers = append(offers, offer{sub.name, sub.summary})
		}
	case operands[len(line.operands)] == strings.ToLower(operands[len(line.operands)]):
		return offersOf("", strings.Split(operands[len(line.operands)], "|"), "")
	default:
		return in.nameOffers(current.operandKind(len(line.operands)), "", partial)
	}
	return offers
}

// adoptLocation asks the daemon and the tenant that the unfinished line names.
func (in *invocation) adoptLocation(flags []string) {
	for _, flag := range flags {
		name, value, _ := strings.Cut(strings.TrimLeft(flag, "-"), "=")
		if below, ok := strings.CutPrefix(value, "~/"); ok { // The shell has not expanded the words.
			value = os.Getenv("HOME") + "/" + below
		}
		if name == "home" || name == "socket" || name == "tenant" {
			_ = in.Set(name, value) // Each takes any text.
		}
	}
}

func (in *invocation) valueOffers(flag cli.Flag, before, partial string) []offer {
	if flag == nil {
		return nil
	}
	if list := choiceList.FindStringSubmatch(usageOf(flag)); list != nil {
		return offersOf(before, append(strings.Split(list[1], ", "), list[2]), "")
	}
	return in.nameOffers(kindOf(placeholder(flag)), before, partial)
}

// nameOffers never starts a daemon, and offers nothing if none answers.
func (in *invocation) nameOffers(k kind, before, partial string) (offers []offer) {
	if k == hostPath {
		return []offer{{word: filesOffer}}
	}
	if !k.namesRef() || strings.Contains(partial, ":") {
		return nil
	}
	after := map[kind]string{refAndPath: ":"}[k]
	_ = withDaemon(func(in *invocation, c *client.Client) error {
		ctx, cancel := context.WithTimeout(in.ctx, lookupTimeout)
		defer cancel()
		if name, _, found := strings.Cut(partial, "@"); !found {
			offers = offersOf(before, in.refNames(ctx, c, k >= anyRef), after)
		} else if k != sandboxName {
			offers = offersOf(before+name+"@", snapshotNames(ctx, c, name), after)
		}
		return nil
	})(in)
	return offers
}
