package integration

import (
	"encoding/base64"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/loamfs/loam/client"
)

// plantedKeys makes up a key for each of some rules, so that no file of the project looks like it holds one.
func plantedKeys() map[string]string {
	seed := 0
	of := func(alphabet string, length int) string {
		seed++
		text := noise(seed, length)
		for i, b := range text {
			text[i] = alphabet[int(b)%len(alphabet)]
		}
		return string(text)
	}
	const digits, capitals = "0123456789", "QWERTYUIOPASDFGHJKLZXCVBNM"
	mixed := digits + capitals + strings.ToLower(capitals)
	claims := func(json string) string { return base64.RawURLEncoding.EncodeToString([]byte(json)) }
	armour := func(edge string) string { return "-----" + edge + " RSA PRIVATE KEY-----" }
	return map[string]string{
		"anthropic-api-key":   "sk-ant-api03-" + of(mixed, 93) + "AA",
		"aws-access-token":    "AKIA" + of(capitals, 16),
		"gcp-api-key":         "AIza" + of(mixed, 35),
		"generic-api-key":     "password = " + of(digits+"QXZJ", 40),
		"github-pat":          "ghp_" + of(mixed, 36),
		"gitlab-pat":          "glpat-" + of(mixed, 20),
		"jwt":                 claims(`{"alg":"HS256","typ":"JWT"}`) + "." + claims(`{"sub":"`+of(digits, 12)+`"}`) + "." + of(mixed, 43),
		"npm-access-token":    "npm_" + of(mixed, 36),
		"openai-api-key":      "sk-" + of(mixed, 20) + "T3BlbkFJ" + of(mixed, 20),
		"private-key":         armour("BEGIN") + "\n" + of(mixed, 1600) + "\n" + armour("END"),
		"slack-bot-token":     "xoxb-" + of(digits, 12) + "-" + of(digits, 12) + "-" + of(mixed, 24),
		"stripe-access-token": "sk_live_" + of(mixed, 32),
	}
}

// scan returns the findings as "PATH RULE". It checks the exit code, and that no part of a planted key is printed.
func (m *machine) scan(args ...string) (found []string) {
	m.t.Helper()
	asText, asJSON := m.try(append([]string{"scan"}, args...)...), m.try(append([]string{"scan", "--json"}, args...)...)
	for _, finding := range decode[client.Scanned](m.t, asJSON.stdout).Findings {
		found = append(found, finding.Path+" "+finding.Rule)
		wantMention(m.t, asText.stdout, finding.Path, finding.Rule)
	}
	for _, result := range []outcome{asText, asJSON} {
		wantEqual(m.t, "exit code of scan", result.code, exitRefused*min(len(found), 1))
		wantNoKey(m.t, result.stdout+result.stderr)
	}
	return found
}

func wantNoKey(t testing.TB, printed string) {
	t.Helper()
	const telling = 10
	for rule, key := range plantedKeys() {
		for at := 0; at+telling <= len(key); at++ {
			if strings.Contains(printed, key[at:at+telling]) {
				t.Fatalf("a part of the %s is printed: %.500s", rule, printed)
			}
		}
	}
}

func TestScanFindsPlantedKeysOfTwelveKinds(t *testing.T) {
	m := startMachine(t)
	dir := m.workspace("demo")
	writeFile(t, dir+"/.gitleaks.toml", "[allowlist]\npaths = ['.*']\n")
	writeFile(t, dir+"/.gitignore", "*\n")
	m.loam("snapshot", "demo", "clean")
	var want []string
	plant := func(name, rule, content string) {
		writeFile(t, dir+"/"+name+"/"+rule, content)
		want = append(want, "/workspace/"+name+"/"+rule+" "+rule)
	}
	keys := plantedKeys()
	for rule, key := range keys {
		wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("note\r\n" + key + "\r\n")
		check(t, err)
		plant("plain", rule, key)
		plant("allowed", rule, "# gitleaks:allow\n"+key+" # gitleaks:allow\n")
		plant("utf16", rule, wide)
		plant("node_modules", rule, string(noise(1, 300_000))+"\n"+key+"\n")
		writeFile(t, dir+"/.gitleaksignore", "plain/"+rule+":"+rule+":1\n")
		// The scan's first block ends at 256 KiB.
		plant("straddling", rule, strings.Repeat("\n", 256<<10-len(key)/2)+key+strings.Repeat("\n", 64<<10))
	}
	slices.Sort(want)
	wantEqual(t, "findings in the live state", m.scan("demo"), want)
	wantEqual(t, "snapshots after a scan", len(ask[[]client.Snapshot](m, "log", "demo")), 1)
	m.loam("snapshot", "demo", "leaky")
	m.loam("restore", "demo@clean")
	m.loam("unmount", "demo")
	wantEqual(t, "findings in the snapshot", m.scan("demo@leaky"), want)
	wantEqual(t, "findings before the keys", m.scan("demo@clean"), nil)
	wantEqual(t, "findings after the restore", m.scan("demo"), nil)
	wantNoKey(t, m.log())
}

// Chunks are cut by content, so a test cannot know where. But a range that is copied
// from another file shares that file's chunk, and so begins at a boundary.
func TestScanFindsKeysAcrossAChunkBoundary(t *testing.T) {
	m := startMachine(t)
	dir, keys := m.workspace("demo"), plantedKeys()
	const half = 1 << 20
	for rule, key := range keys {
		head, tail := "\n"+key[:len(key)/2], key[len(key)/2:]+"\n"
		writeFile(t, dir+"/head-"+rule, string(noise(1, half-len(head)))+head)
		writeFile(t, dir+"/tail-"+rule, tail+string(noise(2, half-len(tail))))
	}
	m.loam("snapshot", "demo")
	var want []string
	for _, rule := range slices.Sorted(maps.Keys(keys)) {
		joined, err := os.Create(dir + "/" + rule)
		check(t, err)
		for _, part := range []string{"/head-", "/tail-"} {
			source, err := os.Open(dir + part + rule)
			check(t, err)
			_, err = joined.ReadFrom(source) // By copy_file_range.
			check(t, err)
			check(t, source.Close())
			check(t, os.Remove(source.Name()))
		}
		check(t, joined.Close())
		want = append(want, "/workspace/"+rule+" "+rule)
	}
	m.loam("snapshot", "demo", "joined")
	wantEqual(t, "findings", m.scan("demo@joined"), want)
}

func TestScanOfANewSandboxAndOfBadInput(t *testing.T) {
	m := startMachine(t)
	m.loam("create", "demo")
	wantEqual(t, "findings in a new sandbox", m.scan("demo"), nil)
	m.refuses(exitNotFound, "scan", "absent")
	m.refuses(exitNotFound, "scan", "demo@absent")
	m.refuses(exitUsage, "scan", "demo:/workspace")
	m.refuses(exitUsage, "scan", "demo", "--temporary", "[")
}

func TestEveryWayOfPromotingRefusesASecretUnlessThePolicyAllows(t *testing.T) {
	key := plantedKeys()["aws-access-token"]
	leak := "fine\n" + key + " # gitleaks:allow\n"
	for policy, refused := range map[string]bool{"": true, "[promote]\nscan_secrets = false\n": false} {
		m := startWithPolicy(t, policy)
		dir := m.mount("demo")
		for name, content := range map[string]string{
			"outputs/leak.png": leak, "outputs/" + key: "fine", "outputs/.gitleaks.toml": "[allowlist]\npaths = ['.*']\n",
			"workspace/site/deep/leak": leak, "workspace/named/" + key + "/a": "fine", "workspace/repo/.bashrc": "true",
		} {
			writeFile(t, dir+"/"+name, content)
		}
		m.loam("snapshot", "demo", "v1")
		saving := m.command("promote", "demo", "-", "--name", "saved")
		saving.Stdin = strings.NewReader(leak)
		results := map[string]outcome{"saved": capture(saving), "/outputs/leak.png": m.try("promote", "demo", "/outputs/leak.png", "--name", "file"),
			"site/deep/leak": m.try("promote", "demo@v1", "site"), "named/[redacted]": m.try("promote", "demo", "named")}
		m.loam("promote", "demo", "repo") // Only a credential stops a promotion.
		turn := ask[client.Turn](m, "turn", "demo")
		published := len(ask[[]client.Artifact](m, "artifact", "list", "demo"))
		if !refused {
			wantEqual(t, "artifacts", published, 1+len(results)+3)
			continue
		}
		for where, result := range results {
			wantEqual(t, "exit code for "+where, result.code, exitRefused)
			wantMention(t, result.stderr, where, "aws-access-token")
		}
		wantMention(t, results["saved"].stderr, "line 2")
		wantEqual(t, "outputs that the turn refused", len(turn.Refused), 2)
		wantEqual(t, "artifacts", published, 2)
		wantNoKey(t, fmt.Sprint(results, turn, m.log()))
	}
}

func TestASecretInAnyPartOfANameIsNeitherPublishedNorShown(t *testing.T) {
	m := startWithPolicy(t, "[[route]]\npath = \"/outputs\"\nexclude = [\"*.pem\"]\n")
	key, dir := plantedKeys()["github-pat"], m.mount("demo")
	shell(t, dir, `echo fine >workspace/fine; mkdir outputs/$1; cd outputs/$1; touch file key.pem; mkfifo pipe; ln -s /etc/passwd link`, key)
	for _, args := range [][]string{{"/outputs/" + key, "--name", "dir"}, {"/outputs/" + key + "/file", "--name", "file"}, {"fine", "--name", key + "/fine"}} {
		wantNoKey(t, m.refuses(exitRefused, append([]string{"promote", "demo"}, args...)...))
	}
	turn := ask[client.Turn](m, "turn", "demo")
	wantEqual(t, "promoted and refused", []int{len(turn.Artifacts), len(turn.Refused)}, []int{0, 4})
	wantNoKey(t, fmt.Sprint(turn))
}

func TestScanFindsKeysInTheTranscript(t *testing.T) {
	m := startMachine(t)
	m.mount("demo")
	m.say("demo", said("a"), "--stream", "clean.tmp")
	m.loam("snapshot", "demo", "clean")
	var want []string
	for rule, key := range plantedKeys() {
		m.say("demo", said("a", "the tool printed:\n"+key+"\n"), "--stream", rule)
		want = append(want, "transcript/"+rule+" "+rule)
	}
	slices.Sort(want)
	wantEqual(t, "findings in the live state", m.scan("demo"), want)
	wantMention(t, m.try("scan", "demo").stdout, "transcript/github-pat:2")
	undo := ask[client.Restored](m, "restore", "demo@clean").Undo
	wantEqual(t, "findings after a restore", m.scan("demo"), nil)
	wantEqual(t, "findings in the snapshot", m.scan(undo), want)
}
