package main

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/loamfs/loam/client"
)

// awsSettings returns this process's settings for s3 routes. It reads no file.
func awsSettings() client.AWS {
	a := client.AWS{
		AccessKeyID: os.Getenv("AWS_ACCESS_KEY_ID"), SecretAccessKey: os.Getenv("AWS_SECRET_ACCESS_KEY"), SessionToken: os.Getenv("AWS_SESSION_TOKEN"),
		Profile:               cmp.Or(os.Getenv("AWS_PROFILE"), os.Getenv("AWS_DEFAULT_PROFILE")),
		ConfigFile:            awsFile("AWS_CONFIG_FILE", "config"),
		SharedCredentialsFile: awsFile("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
		Region:                cmp.Or(os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		EndpointURL:           cmp.Or(os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL")),
		CABundle:              fromAnywhere(os.Getenv("AWS_CA_BUNDLE")),
	}
	if a.AccessKeyID == "" && a.Profile == "" && a.ConfigFile+a.SharedCredentialsFile != "" {
		a.Profile = "default"
	}
	return a
}

// awsFile returns the path of one of the SDK's files, if there is such a file.
func awsFile(variable, name string) string {
	path := os.Getenv(variable)
	if home, err := os.UserHomeDir(); path == "" && err == nil {
		path = filepath.Join(home, ".aws", name)
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	return fromAnywhere(path)
}

// fromAnywhere makes a path absolute, since the daemon has another working directory.
func fromAnywhere(path string) string {
	if full, err := filepath.Abs(path); path != "" && err == nil {
		return full
	}
	return path
}
