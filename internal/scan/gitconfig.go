package scan

import (
	"slices"
	"strings"

	"github.com/loamfs/loam/client"
)

// The keys of git's configuration that run something, as SECTION.NAME with no subsection.
var (
	// commandKeys name a program, or a place that more hooks or configuration come from.
	commandKeys = patterns{
		"core.hookspath", "core.sshcommand", "core.editor", "core.pager", "core.askpass", "core.gitproxy", "core.alternaterefscommand",
		"include.path", "includeif.path", "init.templatedir", "hook.command", "sequence.editor", "interactive.difffilter", "pager.*",
		"filter.clean", "filter.smudge", "filter.process", "diff.external", "diff.command", "diff.textconv", "merge.driver",
		"*.cmd", "difftool.path", "mergetool.path", "credential.helper", "gpg.program", "gpg.defaultkeycommand", "trailer.command",
		"remote.uploadpack", "remote.receivepack", "remote.vcs", "uploadpack.packobjectshook", "gc.recentobjectshook", "sendemail.*cmd",
	}
	// switchKeys take a boolean in place of a program.
	switchKeys = patterns{"core.fsmonitor", "pager.*"}
	// escapeKeys run their value if it starts with an exclamation mark, which may be on a continued line.
	escapeKeys = patterns{"alias.*", "submodule.update"}
)

// maxSections is how many sections a line may be in before its file is flagged as it is.
const maxSections = 8

// gitCommands flags the settings in a git configuration file that run something. It reads a
// continued line as a line of its own too, and so may flag more than git would run, never less.
func gitCommands(text string) (findings []client.Finding) {
	// A continued line can look like a header, so after one the earlier sections still count.
	var sections []string
	number, continued := 0, false
	for line := range strings.Lines(text) {
		number++
		line = strings.ToLower(strings.TrimSpace(line))
		goesOn := strings.HasSuffix(line, `\`)
		for strings.HasPrefix(line, "[") {
			if !continued {
				sections = sections[:0]
			}
			section, rest := cutHeader(line)
			sections, line = append(sections, section), strings.TrimSpace(rest)
			if len(sections) > maxSections {
				return append(findings, client.Finding{Kind: client.FindingRunsCode, Rule: ruleGitCommand, Line: number})
			}
		}
		continued = goesOn
		name, value, _ := strings.Cut(line, "=")
		if name = strings.TrimSpace(name); name == "" || name[0] == '#' || name[0] == ';' {
			continue
		}
		for _, section := range sections {
			if rule := gitRule(section+"."+name, strings.TrimSpace(value)); rule != "" && len(findings) <= maxOfFile {
				findings = append(findings, client.Finding{Kind: client.FindingRunsCode, Rule: rule, Line: number})
				break
			}
		}
	}
	return findings
}

// cutHeader returns the section that a line starts with, and what follows. A subsection is quoted, and may hold a bracket.
func cutHeader(line string) (section, rest string) {
	section = line[1:]
	if end := strings.IndexAny(section, "]. \t\r\""); end >= 0 {
		section = section[:end]
	}
	for at, quoted := 1, false; at < len(line); at++ {
		switch line[at] {
		case '\\':
			at++
		case '"':
			quoted = !quoted
		case ']':
			if !quoted {
				return section, line[at+1:]
			}
		}
	}
	return section, ""
}

func gitRule(key, value string) string {
	switch {
	case value == "", switchKeys.match(key) && slices.Contains([]string{"true", "false", "yes", "no", "on", "off", "1", "0"}, value):
		return ""
	case key == "core.fsmonitor":
		return ruleGitFSMonitor
	case commandKeys.match(key), escapeKeys.match(key) && strings.ContainsAny(value, `!\`):
		return ruleGitCommand
	}
	return ""
}
