package integration

import (
	"os/exec"
	"testing"

	"github.com/loamfs/loam/client"
)

// Alice's sandbox holds three kinds of credential and has sent an email. It is forked for her and for
// Bob, while another tenant has a sandbox of the same name, for a user of the same name.
func TestAcceptance05ForksStayIsolated(t *testing.T) {
	t.Parallel()
	const token, password = "token-5c1e9a", "password-77d0b3"
	f := newFleet(t)
	host, _ := f.newHost()
	host.start(append(f.flags(), "--policy", host.file("policy.toml", "[[route]]\npath = '/workspace'\nexclude = ['.env']"))...)
	data := newDataset(t, f.server)
	acme, rival := host.with(data.Env()...).with("LOAM_TENANT=acme"), host.with("LOAM_TENANT=rival")

	dir := acme.mount("demo", "--user", "alice", "--secret", "token="+acme.file("token", token), "--manifest", acme.file("manifest.toml", data.route("/data")))
	shell(t, dir, `echo plan >workspace/plan; echo "$1" >workspace/.env; echo likes tea >memories/notes; echo report >outputs/report; cp secrets/token scratch`, password)
	acme.say("demo", said("hello"))
	report := ask[client.Turn](acme, "turn", "demo").Artifacts[0]
	wantEqual(t, "the first begin", acme.loam("op", "begin", "demo", "email"), "new\n")
	acme.loam("op", "commit", "demo", "email")
	wantEqual(t, "left out of the fork", ask[client.Forked](acme, "fork", "demo", "hers").Excluded, []string{"/workspace/.env"})
	acme.loam("fork", "demo", "his", "--user", "bob")

	// No fork has the secret, the excluded file, or the keys to the dataset.
	for _, fork := range []string{"hers", "his"} {
		wantMention(t, acme.withoutCredentials().refuses(exitRefused, "mount", fork, acme.path("refused")), `"/data"`)
		found := capture(exec.Command("grep", "-rl", "--devices=skip", "--exclude-dir=.loam", "-e", token, "-e", password, acme.mount(fork)))
		wantEqual(t, "files with a credential in "+fork, found.String(), outcome{code: 1}.String())
		wantEqual(t, "what "+fork+" sees", acme.inside(fork, `ls -A /secrets; ls -A; env | grep AWS_ || true; echo more >>plan`), "plan\n")
	}
	wantFile(t, dir+"/workspace/plan", "plan\n")

	// Her fork goes on with her conversation and memories, and repeats no operation of the lineage, even once rewound.
	acme.wantTranscript("hers", said("hello"))
	wantEqual(t, "her memories", acme.inside("hers", `cat /memories/notes`), "likes tea\n")
	wantEqual(t, "the email in her fork", acme.loam("op", "begin", "hers", "email"), "committed\n")
	wantEqual(t, "a charge in her fork", acme.loam("op", "begin", "hers", "charge"), "new\n")
	acme.loam("restore", "demo@turn")
	wantEqual(t, "both in the rewound origin", acme.loam("op", "begin", "demo", "email")+acme.loam("op", "begin", "demo", "charge"), "committed\npending\n")

	// Bob gets the files, and nothing else of hers.
	acme.wantTranscript("his", "")
	wantEqual(t, "his memories", acme.inside("his", `ls -A /memories`), "")
	wantEqual(t, "his artifacts", ask[[]client.Artifact](acme, "artifact", "list", "his"), nil)
	wantEqual(t, "his operations", ask[[]client.Op](acme, "op", "list", "his"), nil)
	wantEqual(t, "the email in his fork", acme.loam("op", "begin", "his", "email"), "new\n")

	// From inside, a fork reaches itself and no relative.
	for _, fork := range []string{"hers", "his"} {
		inside := host.with("LOAM_SOCKET=" + acme.path("mnt", fork, ".loam/control.sock"))
		wantMention(t, inside.loam("cat", "self:/workspace/plan"), "plan")
		for _, args := range [][]string{{"cat", "demo:/workspace/plan"}, {"transcript", "read", "demo"}, {"op", "commit", "demo", "charge"}, {"list"}} {
			inside.refuses(exitRefused, args...)
		}
	}

	// The other tenant finds none of this by name or by id, on this host or on another.
	elsewhere, _ := f.startHost()
	acme.loam("sync")
	for _, m := range []*machine{rival, elsewhere.with("LOAM_TENANT=rival")} {
		wantEqual(t, "the other tenant's sandboxes", ask[[]client.Entry](m, "list"), nil)
		for _, args := range [][]string{{"fork", "demo", "stolen"}, {"cat", "hers:plan"}, {"artifact", "get", report.ID}, {"cat", "memories/alice:/notes"}} {
			m.refuses(exitNotFound, args...)
		}
	}
	wantEqual(t, "its own demo", rival.inside("demo", `find /workspace /memories /outputs /secrets -mindepth 1`, "--user", "alice"), "")
	wantEqual(t, "its own email", rival.loam("op", "begin", "demo", "email"), "new\n")
}
