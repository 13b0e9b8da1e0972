package scan

import (
	"path"
	"slices"
	"strings"

	"github.com/loamfs/loam/internal/fault"
)

// patterns are for path.Match. Each is compared with as many names from the end of a path as it has itself.
type patterns []string

var (
	// temporaryDirs count only at the top of a route, since many a package has a tmp.
	temporaryDirs  = patterns{"tmp", ".tmp", "temp", ".temp", "tmp.*", "uploads", "downloads"}
	temporaryFiles = patterns{"*.tmp", "*.temp", "tmp.??????????", "*.part", "*.crdownload", ".*.sw[op]"}

	gitConfigs = patterns{".gitconfig", ".config/git/config", "etc/gitconfig"}

	shellStartup = patterns{
		".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases", ".bashrc.d/*",
		".zshenv", ".zprofile", ".zshrc", ".zlogin", ".zlogout", ".kshrc", ".mkshrc", ".cshrc", ".tcshrc", ".login", ".envrc",
		".config/fish/config.fish", ".config/fish/conf.d/*.fish", ".ssh/rc",
		"etc/profile", "etc/profile.d/*", "etc/bash.bashrc", "etc/bashrc", "etc/zsh/z*",
	}

	// agentSettings can name hooks, tasks or MCP servers, which start without a tool call.
	agentSettings = patterns{
		".mcp.json", ".claude.json", ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks/*",
		".codex/config.toml", ".codex/hooks.json", ".gemini/settings.json", ".cursor/mcp.json", ".cursor/hooks.json",
		".vscode/mcp.json", ".vscode/tasks.json", ".aider.conf.yml", "opencode.json", "opencode.jsonc",
	}
	// settingsDirs matter as symbolic links, behind which the files above have other paths.
	settingsDirs = patterns{".claude", ".claude/hooks", ".codex", ".gemini", ".cursor", ".vscode"}
)

const (
	maxPatterns     = 64
	maxPatternBytes = 255
)

// check refuses a caller's patterns unless each is for one name.
func (all patterns) check() error {
	if len(all) > maxPatterns {
		return fault.Usage.Errorf("%d patterns are too many; give at most %d", len(all), maxPatterns)
	}
	for _, pattern := range all {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" || len(pattern) > maxPatternBytes || strings.Contains(pattern, "/") {
			return fault.Usage.Errorf("invalid pattern %.100q; give one for the name of a file or a directory, such as inputs or *.upload, with no slash", pattern)
		}
	}
	return nil
}

func (all patterns) match(file string) bool {
	return slices.ContainsFunc(all, func(pattern string) bool {
		start := len(file)
		for names := strings.Count(pattern, "/") + 1; names > 0 && start >= 0; names-- {
			start = strings.LastIndexByte(file[:start], '/')
		}
		matched, _ := path.Match(pattern, file[start+1:])
		return matched
	})
}

func (all patterns) matchFolded(name string) bool { return all.match(strings.ToLower(name)) }
