package integration

import (
	"os"
	"strings"
	"testing"

	"github.com/loamfs/loam/client"
)

// A report is published twice, its sandbox moves on, and its host is lost. An auditor, who has only the
// first version's id, learns how it came about, makes it again, and can prove all that without Loam's store.
func TestAcceptance10ReconstructAnArtifact(t *testing.T) {
	t.Parallel()
	const policy = "[promote]\ntypes = ['text/*']\npin_snapshot = true\n"
	const data, recipe, report = "1,2\n", `awk -F, '{print "the sum is", $1 + $2}' data.csv >/outputs/report.txt`, "the sum is 3\n"
	f := newFleet(t)
	m, _ := f.newHost()
	m.start(append(f.flags(), "--policy", m.file("policy.toml", policy))...)
	dir := m.mount("demo", "--user", "alice")
	writeFile(t, dir+"/workspace/data.csv", data)
	writeFile(t, dir+"/workspace/make.sh", recipe)
	dataset := ask[client.Artifact](m, "promote", "demo", "data.csv")
	m.loam("snapshot", "demo", "v1")
	m.say("demo", said("sum the data", "running make.sh"))
	m.inside("demo", `sh make.sh`)
	id := ask[client.Artifact](m, "promote", "demo", "/outputs/report.txt", "--model", "m-1", "--tool", "awk=5", "--meta", "job=7",
		"--input", "/workspace/data.csv", "--input", "demo@v1:/workspace/data.csv", "--input", dataset.ID, "--input", "demo@v1").ID

	m.inside("demo", `echo 5,6 >data.csv; sh make.sh; rm make.sh`)
	m.say("demo", said("again"))
	wantEqual(t, "the later version", versioned(ask[client.Turn](m, "turn", "demo").Artifacts), []string{"report.txt@2"})
	key := m.loam("key", "export")
	m.stop()
	check(t, os.RemoveAll(m.home))

	// The record has the producer, the version, the inputs, the hash and the policy's decision.
	auditor, _ := f.startHost()
	shown := ask[client.ArtifactDetail](auditor, "artifact", "show", id)
	seen, claimed := shown.Provenance.Observed, shown.Provenance.Claimed
	wantEqual(t, "the producer", []string{seen.Producer.Tenant, seen.Producer.User, seen.Producer.Sandbox, seen.Path}, []string{"default", "alice", "demo", "/outputs/report.txt"})
	wantEqual(t, "version and hash", []any{seen.Version, shown.SHA256}, []any{1, sha256Of(report)})
	wantEqual(t, "the decision", seen.Policy, client.Decision{Decision: "allow", SHA256: sha256Of(policy), Checks: []string{"size", "type", "secrets"}, Pinned: true})
	wantEqual(t, "the claims", []string{claimed.Model, claimed.Tools["awk"], claimed.Meta["job"]}, []string{"m-1", "5", "7"})
	for _, input := range seen.Inputs[:3] {
		wantEqual(t, "the hash of "+input.Ref, input.SHA256, sha256Of(data))
	}
	wantEqual(t, "a whole ref as an input", auditor.loam("cat", "demo@"+seen.Inputs[3].Snapshot+":data.csv"), data)

	// The snapshot that it names cannot be removed, has the conversation up to then, and gives the same bytes again.
	origin := seen.Producer.Sandbox + "@" + seen.Snapshot
	auditor.refuses(exitRefused, "rm", origin)
	wantEqual(t, "the transcript's position", seen.TranscriptPosition, 2)
	auditor.wantTranscript(origin, said("sum the data", "running make.sh"))
	auditor.loam("fork", origin, "replay")
	hashes := auditor.inside("replay", `rm /outputs/report.txt; sh make.sh; sha256sum <data.csv; sha256sum </outputs/report.txt; b3sum </outputs/report.txt`)
	wantEqual(t, "the hashes of the replay", strings.Fields(hashes), []string{seen.Inputs[0].SHA256, "-", shown.SHA256, "-", shown.BLAKE3, "-"})
	auditor.loam("artifact", "verify", id)

	// Its bundle proves the same with no daemon, and only while no byte of it changes.
	bundle, keyFile := auditor.path("bundle"), auditor.file("key.pem", key)
	auditor.loam("artifact", "get", id, "--bundle", "-o", bundle)
	auditor.stop()
	wantMention(t, auditor.loam("verify", bundle, "--public-key", keyFile), "verified report.txt", shown.SHA256, "alice", "m-1")
	wantEqual(t, "the signed record", ask[struct{ Predicate client.Provenance }](auditor, "verify", bundle, "--public-key", keyFile).Predicate, shown.Provenance)
	wantEqual(t, "the file in the bundle", shell(t, auditor.dir, `tar -xOf bundle artifact/report.txt`), report)
	forged := auditor.file("forged", strings.Replace(readFile(t, bundle), "sum is 3", "sum is 4", 1))
	auditor.refuses(exitDamaged, "verify", forged, "--public-key", keyFile)
}
