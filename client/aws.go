package client

// AWS is how one mount reads its s3 routes. Each field means what the AWS_* variable of its name does.
// The daemon keeps it in memory until the unmount.
type AWS struct {
	AccessKeyID           string `json:"access_key_id,omitempty"`
	SecretAccessKey       string `json:"secret_access_key,omitempty"`
	SessionToken          string `json:"session_token,omitempty"`
	Profile               string `json:"profile,omitempty" doc:"Gives the credentials if there are no keys."`
	ConfigFile            string `json:"config_file,omitempty"`
	SharedCredentialsFile string `json:"shared_credentials_file,omitempty"`
	Region                string `json:"region,omitempty" doc:"The default is the daemon's."`
	EndpointURL           string `json:"endpoint_url,omitempty" doc:"The default is the daemon's."`
	CABundle              string `json:"ca_bundle,omitempty"`
}
