// Package proof signs in-toto statements in DSSE envelopes with Ed25519, packs one
// with its file as a bundle, and checks both with nothing but a public key.
package proof

import (
	"context"
	"crypto"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"

	"github.com/secure-systems-lab/go-securesystemslib/dsse"

	"github.com/loamfs/loam/internal/fault"
)

const (
	payloadType   = "application/vnd.in-toto+json"
	statementType = "https://in-toto.io/Statement/v1"
)

// Statement is a version 1 in-toto statement.
type Statement struct {
	Type          string          `json:"_type"`
	Subject       []Subject       `json:"subject"`
	PredicateType string          `json:"predicateType"`
	Predicate     json.RawMessage `json:"predicate"`
}

// Subject is what a statement speaks of.
type Subject struct {
	Name   string `json:"name"`
	Digest Digest `json:"digest"`
}

// Sign returns an envelope, in JSON, that states a predicate of a subject.
func Sign(key ed25519.PrivateKey, subject Subject, predicateType string, predicate any) ([]byte, error) {
	encoded, err := json.Marshal(predicate)
	if err != nil {
		return nil, err
	}
	payload, err := json.Marshal(Statement{statementType, []Subject{subject}, predicateType, encoded})
	if err != nil {
		return nil, err
	}
	envelopes, err := dsse.NewEnvelopeSigner(signer{PublicKeyOf(key), key})
	if err != nil {
		return nil, err
	}
	envelope, err := envelopes.SignPayload(context.Background(), payloadType, payload)
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope)
}

// Open returns the statement of an envelope that the key signed.
func (k PublicKey) Open(envelope []byte) (Statement, error) {
	statement, _, err := k.open(envelope)
	return statement, err
}

// open also returns the envelope as Sign writes it. JSON and base64 each have many spellings of one value.
func (k PublicKey) open(encoded []byte) (statement Statement, canonical []byte, err error) {
	var envelope dsse.Envelope
	if json.Unmarshal(encoded, &envelope) != nil || envelope.PayloadType != payloadType {
		return statement, nil, fault.Damaged.Errorf("the proof is not a signed in-toto statement; get it again")
	}
	envelopes, err := dsse.NewEnvelopeVerifier(verifier{k})
	if err != nil {
		return statement, nil, err
	}
	accepted, payload, err := envelopes.VerifyAndDecode(context.Background(), &envelope)
	if err != nil {
		return statement, nil, fault.Damaged.Errorf("the signature does not hold: the statement was changed, or another tenant's key signed it; check the key with \"loam key export\"")
	}
	if json.Unmarshal(payload, &statement) != nil || statement.Type != statementType || len(statement.Subject) != 1 {
		return statement, nil, fault.Other.Errorf("the statement is signed, but in a form that this Loam does not know; upgrade Loam")
	}
	signature, err := base64.StdEncoding.DecodeString(accepted[0].Sig.Sig)
	if err != nil {
		return statement, nil, fault.Damaged.Errorf("the signature was written anew since it was made; get the proof again")
	}
	canonical, err = json.Marshal(dsse.Envelope{
		PayloadType: payloadType, Payload: base64.StdEncoding.EncodeToString(payload),
		Signatures: []dsse.Signature{{KeyID: accepted[0].KeyID, Sig: base64.StdEncoding.EncodeToString(signature)}},
	})
	return statement, canonical, err
}

// verifier is a key as package dsse wants it.
type verifier struct{ PublicKey }

func (k verifier) Public() crypto.PublicKey { return k.key }

func (k verifier) Verify(_ context.Context, message, signature []byte) error {
	if !ed25519.Verify(k.key, message, signature) {
		return errors.New("wrong signature")
	}
	return nil
}

type signer struct {
	PublicKey
	private ed25519.PrivateKey
}

func (s signer) Sign(_ context.Context, message []byte) ([]byte, error) {
	return ed25519.Sign(s.private, message), nil
}
