package policy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/loamfs/loam/internal/fault"
)

// Credentials says whose credentials read an S3 route.
type Credentials string

// The choices.
const (
	OfMount   Credentials = "mount"
	OfDaemon  Credentials = "daemon"
	Anonymous Credentials = "none"
)

var bucketName = regexp.MustCompile(`^[A-Za-z0-9][\w.-]*$`)

// s3Prefix returns a source in the form s3://BUCKET/PREFIX/.
func s3Prefix(source string) (string, error) {
	source = strings.TrimSpace(source)
	scheme, rest, _ := strings.Cut(source, "://")
	bucket, prefix, _ := strings.Cut(strings.TrimRight(rest, "/"), "/")
	switch {
	case strings.Contains(rest, "@") && strings.ContainsAny(bucket, ":@"): // Not quoted, since what comes before it would be a secret.
		return "", errors.New("a source holds no credentials; write s3://BUCKET/PREFIX/, and set AWS_* when you mount")
	case !strings.EqualFold(scheme, "s3") || !bucketName.MatchString(bucket):
		return "", fmt.Errorf("%s does not name a bucket; write s3://BUCKET/PREFIX/", quote(source))
	case len(prefix) >= maxPathBytes:
		return "", fmt.Errorf("%s is too long; a key has at most %d bytes", quote(source), maxPathBytes)
	case prefix == "":
		return "s3://" + bucket + "/", nil
	case prefix == "." || !fs.ValidPath(prefix) || strings.ContainsFunc(prefix, unicode.IsControl):
		return "", fmt.Errorf(`%s has "//", ".", ".." or a control character in its prefix; write the prefix out`, quote(source))
	}
	return "s3://" + bucket + "/" + prefix + "/", nil
}

// grantS3 fits a requested S3 route within the policy, which has the same source or nothing to say at its path.
func (p *Policy) grantS3(asked Route) (Route, error) {
	own, _ := p.Routes.at(asked.Path)
	switch {
	case asked.Credentials == OfDaemon && own.Credentials != OfDaemon:
		return Route{}, fault.Refused.Errorf("only the policy can give the route %q the daemon's credentials; remove credentials", asked.Path)
	case own.Backend == S3:
		asked.Optional, asked.Credentials = asked.Optional && own.Optional, cmp.Or(asked.Credentials, own.Credentials)
	case p.S3Sources != nil && !slices.ContainsFunc(p.S3Sources, func(allowed string) bool { return strings.HasPrefix(asked.Source, allowed) }):
		return Route{}, fault.Refused.Errorf("the policy does not allow the prefix %q; list it in s3_sources under [sandbox]", asked.Source)
	}
	return asked, nil
}

// CredentialsFor returns whose credentials read a route today. A snapshot
// may remember the daemon's from a policy that no longer lends them.
func (p *Policy) CredentialsFor(r Route) Credentials {
	if own, _ := p.Routes.at(r.Path); r.Credentials == OfDaemon && (own.Credentials != OfDaemon || own.Source != r.Source) {
		return OfMount
	}
	return cmp.Or(r.Credentials, OfMount)
}
