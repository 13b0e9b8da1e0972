package scan

import (
	"io"
	"path"
	"strings"
	"syscall"

	"github.com/loamfs/loam/client"
)

// The rules for configuration that runs code.
const (
	ruleGitHook       = "git-hook"
	ruleGitFSMonitor  = "git-fsmonitor"
	ruleGitCommand    = "git-config-command"
	ruleShellStartup  = "shell-startup"
	ruleAgentSettings = "agent-settings"
)

// maxGitConfig is the most that is parsed. A larger file is flagged unread, and so is a link.
const maxGitConfig = 1 << 20

func holdsHooks(parent directory, name string) bool {
	return parent.git && name == "hooks" || name == ".githooks" || name == ".husky"
}

// runsCode flags a file or a link of dir that makes git, a shell or an agent run something unasked.
func runsCode(dir directory, f File) ([]client.Finding, error) {
	name, isLink := path.Base(f.Path), f.Attr.Type() == syscall.S_IFLNK
	var rule string
	switch {
	case f.Attr.Size == 0:
		return nil, nil
	case dir.hooks && !strings.HasSuffix(name, ".sample"), isLink && holdsHooks(dir, name):
		rule = ruleGitHook
	case shellStartup.match(f.Path):
		rule = ruleShellStartup
	case agentSettings.match(f.Path), isLink && settingsDirs.match(f.Path):
		rule = ruleAgentSettings
	case dir.git && (name == "config" || name == "config.worktree"), gitConfigs.match(f.Path):
		if rule = ruleGitCommand; !isLink && f.Attr.Size <= maxGitConfig {
			text, err := io.ReadAll(asText(f.Volume.Reader(f.Attr)))
			return gitCommands(string(text)), err
		}
	default:
		return nil, nil
	}
	return []client.Finding{{Kind: client.FindingRunsCode, Rule: rule}}, nil
}
