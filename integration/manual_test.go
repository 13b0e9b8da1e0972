package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// ownHost gives a page's commands the paths that they name, in namespaces that end with them.
const ownHost = `
	mkdir lib layers work
	mount -t tmpfs tmpfs layers
	mkdir layers/upper layers/work
	mount -t overlay -o lowerdir=/etc,upperdir=layers/upper,workdir=layers/work overlay /etc
	mount --bind lib /var/lib
	for dir in /mnt /run /srv; do mount -t tmpfs tmpfs $dir; done
	[ -n "${AWS_ENDPOINT_URL-}" ] || busybox ip link set lo up
	mkdir -p /etc/loam
	cd work
	sudo() { "$@"; }
	curl() { command curl --fail --noproxy '*' "$@"; }
	trap 'echo "this failed: $BASH_COMMAND" >&2' ERR
`

var (
	shellBlock = regexp.MustCompile("(?ms)^```(sh|bash|console)\n(.*?)^```")
	// A prompt may name a host, which then has a home of its own.
	prompt = regexp.MustCompile(`^(\w*)\$ `)
	// notRun matches the commands that build or install, which make's targets and the tests of installing run,
	// and those of the runtimes that only a soak has.
	notRun = regexp.MustCompile(`^(sudo )?(make|go|npm|npx|apt|dnf|systemctl|journalctl|docker|runsc) `)
	// varying matches what differs from run to run in a command's output.
	varying = regexp.MustCompile(`[0-9a-f]{8,}|[\d.]+ [KMGT]iB|pid \d+|\d{4}-\d\d-\d\d[ T][\d:]+|\bnow\b|\w+ \w+ ago`)
)

// readPage returns a page's commands as one script, and the lines of output that it shows.
func readPage(text string) (script string, shown []string) {
	var commands []string
	for _, block := range shellBlock.FindAllStringSubmatch(text, -1) {
		for line := range strings.Lines(strings.ReplaceAll(block[2], "\\\n", "")) {
			host := prompt.FindStringSubmatch(line)
			if block[1] == "console" && host == nil {
				shown = append(shown, line)
			} else if line = prompt.ReplaceAllString(line, ""); !notRun.MatchString(line) {
				if host != nil && host[1] != "" {
					line = "export LOAM_HOME=/var/lib/" + host[1] + "; " + line
				}
				commands = append(commands, line)
			}
		}
	}
	return strings.Join(commands, ""), shown
}

func steady(line string) string {
	return varying.ReplaceAllString(strings.Join(strings.Fields(line), " "), "#")
}

// wantShown looks for the lines in their order. In one of them "…" stands for any text.
func wantShown(t *testing.T, output string, shown []string) {
	t.Helper()
	rest := strings.Split(output, "\n")
	for _, line := range shown {
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(steady(line)), "…", ".*") + "$")
		at := slices.IndexFunc(rest, func(printed string) bool { return pattern.MatchString(steady(printed)) })
		if at < 0 {
			t.Fatalf("the page shows %q, but the commands print:\n%s", line, output)
		}
		rest = rest[at+1:]
	}
}

func TestTheManualsCommandsWork(t *testing.T) {
	paths, err := filepath.Glob("../docs/*.md")
	check(t, err)
	for _, path := range append(paths, "../README.md") {
		name, text := filepath.Base(path), readFile(t, path)
		story, told := stories[name]
		if script, _ := readPage(text); script == "" && !told {
			continue
		}
		t.Run(name, func(t *testing.T) {
			if !told {
				story.setup = demoSandbox
			}
			for _, edit := range story.edits {
				if !strings.Contains(text, edit[0]) {
					t.Fatalf("the page no longer has %q", edit[0])
				}
				text = strings.ReplaceAll(text, edit[0], edit[1])
			}
			script, shown := readPage(text)
			if story.takesDays {
				shown = nil
			}
			wantShown(t, story.machine(t).perform(story.setup+"\n"+script+story.outcome), shown)
		})
	}
}

// perform runs a script as root of a host of its own, which has no network unless the machine has a bucket.
func (m *machine) perform(script string) string {
	m.t.Helper()
	namespaces := []string{"--mount", "--pid", "--kill-child", "--mount-proc"}
	if !slices.ContainsFunc(m.env, func(entry string) bool { return strings.HasPrefix(entry, "AWS_ENDPOINT_URL=") }) {
		namespaces = append(namespaces, "--net")
	}
	cmd := exec.CommandContext(m.ctx, "unshare", append(namespaces, "bash", "-euo", "pipefail", "-c", "exec 2>&1"+ownHost+script)...)
	cmd.Dir, cmd.Env = m.dir, m.with("LOAM_HOME=", "HOME="+m.dir, "PATH="+filepath.Dir(loamBinary)+":"+os.Getenv("PATH")).env
	result := capture(cmd)
	if result.code != 0 {
		m.t.Fatalf("exit %d after:\n%s%s", result.code, result.stdout[max(0, len(result.stdout)-3000):], result.stderr)
	}
	return result.stdout
}
