package policy

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/loamfs/loam/internal/fault"
)

func s3Table(settings string) []byte {
	return []byte("[[route]]\npath = '/data'\nbackend = 's3'\n" + settings)
}

func TestS3SourcesAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{"s3://b": "s3://b/", " S3://b/a b/2026// ": "s3://b/a b/2026/", "s3://b.c/é": "s3://b.c/é/"} {
		manifest, err := ParseManifest("m", s3Table("optional = true\ncredentials = 'None'\nsource = '"+typed+"'"))
		if err != nil {
			t.Fatal(err)
		}
		sent, _ := json.Marshal(manifest)
		if manifest, err = ParseManifest("m", sent); err != nil {
			t.Fatal(err)
		}
		route := Route{Path: "/data", Backend: S3, Scope: ScopeMount, Source: want, ReadOnly: true, Optional: true, Credentials: Anonymous}
		if diff := cmp.Diff([]Route{route}, manifest.Routes); diff != "" {
			t.Error(diff)
		}
	}
}

func TestBadS3RoutesNameTheCause(t *testing.T) {
	for settings, want := range map[string]string{
		"":                                  "the s3 back end needs source",
		"source = 'bucket/prefix'":          "write s3://BUCKET/PREFIX/",
		"source = 's3://'":                  "does not name a bucket",
		"source = 's3://b/a/../c'":          "write the prefix out",
		"source = 's3://b//a'":              "write the prefix out",
		"source = 's3://id:hush@b/a'":       "holds no credentials",
		"source = 's3://id:hush/h@b/a'":     "holds no credentials",
		"source = 's3://b'\nquota = '1GiB'": "quota does not apply",

		"source = 's3://b'\nread_only = false":           "cannot be writable",
		"source = 's3://b'\ncredentials = 'role'":        "mount, daemon, none",
		"source = 's3://b'\n[[route]]\npath = '/data/x'": "inside the s3 route",
	} {
		if _, err := Parse("p", s3Table(settings)); !errors.Is(err, fault.Usage) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("%s: got %v, want %q", settings, err, want)
		}
	}
}

func TestS3RequestsStayWithinThePolicy(t *testing.T) {
	lending, err := Parse("p", s3Table("source = 's3://b/lent'\ncredentials = 'daemon'\n[sandbox]\ns3_sources = ['s3://b/open']"))
	closed, closedErr := Parse("p", []byte("[sandbox]\ns3_sources = []"))
	if err := errors.Join(err, closedErr); err != nil {
		t.Fatal(err)
	}
	route := func(path, source string, whose Credentials) Route {
		return Route{Path: path, Backend: S3, Scope: ScopeMount, Source: source, ReadOnly: true, Optional: true, Credentials: whose}
	}
	for _, request := range []struct {
		policy  *Policy
		asked   Route
		allowed bool
	}{
		{Default(), route("/x", "s3://any/", ""), true},
		{Default(), route("/x", "s3://any/", OfDaemon), false},
		{closed, route("/x", "s3://any/", ""), false},
		{lending, route("/x", "s3://b/open/below/", ""), true},
		{lending, route("/x", "s3://b/opened/", ""), false},
		{lending, route("/x", "s3://b/open/", OfDaemon), false},
		{lending, route("/data", "s3://b/open/", OfDaemon), false},
	} {
		if _, err := request.policy.RoutesFor([]Route{request.asked}); request.allowed && err != nil || !request.allowed && !errors.Is(err, fault.Refused) {
			t.Errorf("%+v: %v", request.asked, err)
		}
	}
	routes, err := lending.RoutesFor([]Route{route("/data", "s3://b/lent/", "")})
	lent, _ := routes.at("/data")
	if err != nil || lent.Optional || lending.CredentialsFor(lent) != OfDaemon {
		t.Errorf("the policy's own route became %+v: %v", lent, err)
	}
	if whose := Default().CredentialsFor(lent); whose != OfMount {
		t.Errorf("a policy that lends nothing gave the credentials %q", whose)
	}
}
