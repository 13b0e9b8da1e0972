package integration

import (
	"slices"
	"testing"

	"github.com/loamfs/loam/client"
)

// An agent leaves a token in every place that it can write, keeps an upload, and plants configuration that
// would run on the next resume. A scan names each, without a mount and without printing the token.
func TestAcceptance07ScanASnapshot(t *testing.T) {
	t.Parallel()
	f := newFleet(t)
	m, _ := f.newHost()
	m.start(append(f.flags(), "--policy", m.file("policy.toml", "[[route]]\npath = '/workspace'\nexclude = ['.env']"))...)
	token := plantedKeys()["github-pat"]
	m.loam("drive", "create", "data")
	dir := m.mount("demo", "--user", "alice", "--drive", "data:/data", "--secret", "token="+m.file("token", token))
	shell(t, dir, `git init -q workspace/repo; git -C workspace/repo remote add origin /srv/app.git; mkfifo workspace/pipe; ln -s /etc workspace/host`)
	m.loam("snapshot", "demo", "clean")

	shell(t, dir, `cd workspace; git -C repo config core.fsmonitor ./watch; echo true >repo/.git/hooks/post-checkout; echo true >.bashrc
		mkdir .claude uploads inputs; echo '{"hooks":{}}' >.claude/settings.json; echo 1 >uploads/a.csv; echo 2 >inputs/b.csv
		for file in .env ../memories/notes.md ../data/rows.csv ../outputs/report.md ../scratch/unstored; do echo "$1" >$file; done`, token)
	m.say("demo", said("the tool printed:\n"+token+"\n"))
	m.loam("snapshot", "demo", "v1", "--wait", "remote")

	// The excluded file, the scratch file and the supplied secret are in no snapshot.
	want := []string{
		"/data/rows.csv github-pat", "/memories/notes.md github-pat", "/outputs/report.md github-pat",
		"/workspace/.bashrc shell-startup", "/workspace/.claude/settings.json agent-settings",
		"/workspace/repo/.git/config git-fsmonitor", "/workspace/repo/.git/hooks/post-checkout git-hook",
		"/workspace/uploads/a.csv temporary-input", "transcript/main github-pat",
	}
	auditor, _ := f.startHost()
	wantEqual(t, "findings on a host that never ran the agent", auditor.scan("demo@v1"), want)
	wantEqual(t, "findings before the agent's work", auditor.scan("demo@clean"), nil)
	wantEqual(t, "mounts that the scan needed", auditor.mountPoints(), nil)

	// The live state has the excluded file too, and the scan says what it did not look at.
	wantEqual(t, "findings in the live state", m.scan("demo", "--temporary", "inputs"),
		slices.Insert(want, 5, "/workspace/.env github-pat", "/workspace/inputs/b.csv temporary-input"))
	wantEqual(t, "what is not scanned", decode[client.Scanned](t, m.try("scan", "demo", "--json").stdout).Unscanned, []string{"/scratch", "/secrets"})
	for ref, path := range map[string]string{"drive/data": "/rows.csv", "drive/data@latest": "/rows.csv", "memories/alice": "/notes.md"} {
		wantEqual(t, "findings in "+ref, m.scan(ref), []string{path + " github-pat"})
	}

	// The token leaves neither as an artifact nor in a log.
	refusal := m.refuses(exitRefused, "promote", "demo@v1", "/outputs/report.md")
	wantMention(t, refusal, "github-pat")
	wantNoKey(t, refusal+m.log()+auditor.log())
}
