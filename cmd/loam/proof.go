package main

import (
	"bufio"
	"encoding/json"
	"io"
	"strconv"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/proof"
)

func proofCommands() []command {
	return []command{
		{
			name: "verify", operands: "FILE", summary: "check a bundle or the receipt of an erasure, with no daemon", example: "loam verify report.bundle --public-key tenant.pem", action: verifyProof,
			flags: []cli.Flag{option("public-key", "the `FILE` that \"loam key export\" wrote")},
		},
		{name: "key", summary: "export the tenant's public key", subcommands: []command{
			{name: "export", summary: "print the key that checks the tenant's proofs", example: "loam key export --tenant acme", action: withDaemon(exportKey)},
		}},
	}
}

func exportKey(in *invocation, c *client.Client) error {
	key, err := c.PublicKey(in.ctx)
	if err != nil {
		return err
	}
	return in.print(key, func(p *page) { p.WriteString(key.PEM) })
}

func verifyProof(in *invocation) error {
	if in.String("public-key") == "" {
		return fault.Usage.Errorf("--public-key is missing; give the file that \"loam key export\" writes")
	}
	key, err := readInput(in.String("public-key"), proof.ReadPublicKey)
	if err != nil {
		return err
	}
	statement, err := readInput(in.operand(0), func(file io.Reader) (proof.Statement, error) {
		buffered := bufio.NewReader(file)
		if proof.IsBundle(buffered) {
			return key.Verify(in.ctx, buffered)
		}
		statement, err := key.VerifyReceipt(buffered)
		if err == nil && statement.PredicateType != client.ErasureType {
			err = fault.Usage.Errorf("that is a proof without its file; give the bundle that \"loam artifact get --bundle\" writes")
		}
		return statement, err
	})
	if err != nil {
		return err
	}
	return in.print(statement, func(p *page) {
		var erasure client.Erasure
		if statement.PredicateType == client.ErasureType && json.Unmarshal(statement.Predicate, &erasure) == nil {
			p.linef("verified the receipt of %s", erasure.Time.Format(time.RFC3339))
			p.erasure(erasure)
			return
		}
		subject := statement.Subject[0]
		p.linef("verified %s", plain(subject.Name))
		p.row("blake3", subject.Digest.BLAKE3)
		p.row("sha256", subject.Digest.SHA256)
		var provenance client.Provenance
		if statement.PredicateType == client.ProvenanceType && json.Unmarshal(statement.Predicate, &provenance) == nil {
			p.row("version", strconv.Itoa(provenance.Observed.Version))
			p.provenance(provenance)
		}
	})
}
