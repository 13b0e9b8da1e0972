package policy

import (
	"errors"
	"io/fs"
	"path/filepath"
)

// Config holds the daemon's flags as config.toml in the home gives them.
type Config struct {
	Policy       string // path of the policy file
	VolumePlugin string // path of the Docker plugin's socket
	Group        string // who may use the host socket, beside the daemon's user
	Remote       string // s3://BUCKET/PREFIX
	KeyFile      string // path of the remote's secret
	Metrics      string // HOST:PORT
	CacheBytes   int64  // how much of the remote is kept on this disk
}

// LoadConfig reads the home's config.toml, which need not exist. Relative
// paths in it are relative to the home.
func LoadConfig(home string) (Config, error) {
	home, err := filepath.Abs(home)
	if err != nil {
		return Config{}, err
	}
	doc, err := load(filepath.Join(home, "config.toml"), parseTOML)
	if errors.Is(err, fs.ErrNotExist) {
		return Config{}, nil
	}
	if err != nil {
		return Config{}, err
	}
	var config Config
	top := doc.top("policy", "volume_plugin", "group", "remote", "key_file", "cache_size", "metrics")
	read(top, "policy", &config.Policy, hostPath(home))
	read(top, "volume_plugin", &config.VolumePlugin, hostPath(home))
	read(top, "group", &config.Group, text)
	read(top, "remote", &config.Remote, text)
	read(top, "key_file", &config.KeyFile, hostPath(home))
	read(top, "cache_size", &config.CacheBytes, size)
	read(top, "metrics", &config.Metrics, text)
	if doc.err != nil {
		return Config{}, doc.err
	}
	return config, nil
}
