package objects

import (
	"bytes"
	"cmp"
	"context"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/loamfs/loam/internal/fault"
)

const giveCredentials = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"

// Access is somebody's AWS settings, each as the variable of the same name would give it.
type Access struct {
	AccessKeyID, SecretAccessKey, SessionToken string
	Profile, ConfigFile, SharedCredentialsFile string
	Region, EndpointURL, CABundle              string
}

// Login says whom a Foreign prefix is read as. Unless a flag is set, Access is the only source of credentials.
type Login struct {
	Access
	// Anonymous signs nothing. OfProcess ignores Access, and takes what the SDK finds for this process.
	Anonymous, OfProcess bool
}

// UsesProfile reports whether the credentials come from files, which may change.
func (a Access) UsesProfile() bool { return a.AccessKeyID == "" && a.Profile != "" }

func (l Login) options(ctx context.Context) (S3Options, error) {
	if l.OfProcess {
		return S3Options{}, nil
	}
	name := cmp.Or(l.Profile, "default")
	configFiles, credentialsFiles := []string{cmp.Or(l.ConfigFile, os.DevNull)}, []string{cmp.Or(l.SharedCredentialsFile, os.DevNull)}
	// Left to the SDK, this process's variables would win over the profile's settings.
	profile, unreadable := config.LoadSharedConfigProfile(ctx, name, func(o *config.LoadSharedConfigOptions) {
		o.ConfigFiles, o.CredentialsFiles = configFiles, credentialsFiles
	})
	options := S3Options{Endpoint: cmp.Or(l.EndpointURL, profile.BaseEndpoint)}
	with := func(more ...func(*config.LoadOptions) error) { options.load = append(options.load, more...) }
	with(config.WithRegion(cmp.Or(l.Region, profile.Region)))
	switch {
	case l.Anonymous:
		with(config.WithCredentialsProvider(aws.AnonymousCredentials{}))
	case l.AccessKeyID != "" && l.SecretAccessKey != "":
		with(config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(l.AccessKeyID, l.SecretAccessKey, l.SessionToken)))
	case !l.UsesProfile():
		return options, fault.Refused.Errorf("no credentials were given: %s", giveCredentials)
	case unreadable != nil:
		return options, fault.Refused.Errorf("the AWS profile %q cannot be used (%v): %s", name, unreadable, giveCredentials)
	case !hasOwnCredentials(&profile):
		return options, fault.Refused.Errorf("the AWS profile %q has no credentials of its own: %s", name, giveCredentials)
	default:
		with(config.WithSharedConfigProfile(name), config.WithSharedConfigFiles(configFiles), config.WithSharedCredentialsFiles(credentialsFiles))
	}
	if l.CABundle != "" {
		bundle, err := os.ReadFile(l.CABundle)
		if err != nil {
			return options, fault.Usage.Errorf("AWS_CA_BUNDLE cannot be read: %v", err)
		}
		with(config.WithCustomCABundle(bytes.NewReader(bundle)))
	}
	return options, nil
}

// hasOwnCredentials is false where the SDK would fall back on this process's variables, container or instance role.
func hasOwnCredentials(profile *config.SharedConfig) bool {
	for profile.Source != nil {
		profile = profile.Source
	}
	return profile.Credentials.HasKeys() || profile.CredentialSource == "" &&
		cmp.Or(profile.WebIdentityTokenFile, profile.SSOSessionName, profile.SSOStartURL, profile.LoginSession, profile.CredentialProcess) != ""
}
