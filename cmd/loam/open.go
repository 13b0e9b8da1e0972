package main

import (
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
	"github.com/loamfs/loam/internal/policy"
	"github.com/loamfs/loam/internal/ref"
)

// secretReadLimit stops the reading of an endless file. It is above any secret that is accepted.
const secretReadLimit = 16 << 20

// openFlags are the flags of mount, run, attach and create, after the command's own.
func openFlags(own ...cli.Flag) []cli.Flag {
	return append(own,
		option("user", "the sandbox belongs to `USER`"),
		toggle("existing", "fail instead of making a fresh sandbox"),
		option("owner", "show the files as those of `UID:GID`"),
		option("from", "start a fresh sandbox from `REF`; a drive fills /workspace"),
		option("manifest", "fill a fresh sandbox as `FILE` says"),
		repeatable("drive", "attach a drive: `NAME[@SNAPSHOT]:PATH[:ro]`"),
		repeatable("secret", "put a file in /secrets: `NAME=FILE`"),
		option("memories", "`MODE` of /memories: shared, ro or fork"),
		toggle("ephemeral", "keep nothing once it is unmounted"),
		toggle("force", "take the sandbox over from another host, whose unsent work becomes a fork"),
	)
}

// openRequest reads the sandbox operand, openFlags, and the files that they name.
func (in *invocation) openRequest() (req client.OpenRequest, err error) {
	req.Sandbox, req.From, req.AWS = in.operand(0), in.String("from"), awsSettings()
	req.Existing, req.Ephemeral, req.Force = in.Bool("existing"), in.Bool("ephemeral"), in.Bool("force")
	if _, err := ref.ParseSandbox(req.Sandbox); err != nil {
		return req, err
	}
	if req.User, err = in.user(); err != nil {
		return req, err
	}
	if req.Memories, err = in.memories(); err != nil {
		return req, err
	}
	if in.IsSet("owner") {
		req.Owner = &client.Owner{}
		if req.Owner.UID, req.Owner.GID, err = ref.ParseOwner(in.String("owner")); err != nil {
			return req, err
		}
	}
	for _, flag := range in.StringSlice("drive") {
		route, err := policy.ParseDrive(flag)
		if err != nil {
			return req, err
		}
		name, snapshot := route.Drive()
		req.Drives = append(req.Drives, client.Drive{Name: name, Snapshot: snapshot, Path: route.Path, ReadOnly: route.ReadOnly})
	}
	if req.Secrets, err = readSecrets(in.StringSlice("secret")); err != nil || !in.IsSet("manifest") {
		return req, err
	}
	manifest, err := policy.LoadManifest(in.String("manifest"))
	if err != nil {
		return req, err
	}
	if len(manifest.Setup) > 0 {
		req.SetupEnv = os.Environ()
	}
	req.Manifest, err = json.Marshal(manifest)
	return req, err
}

// unavailable writes a line for each route of a sandbox that cannot be read.
func (p *page) unavailable(sandbox string, reasons map[string]string) {
	for _, path := range slices.Sorted(maps.Keys(reasons)) {
		p.linef("%s of %s is unavailable: %s", plain(path), sandbox, oneLine(reasons[path]))
	}
}

func readSecrets(flags []string) (map[string][]byte, error) {
	secrets := map[string][]byte{}
	for _, flag := range flags {
		// The errors show neither the flag nor the file, which may be the secret itself, given by mistake.
		name, file, ok := strings.Cut(flag, "=")
		if !ok || file == "" {
			return nil, fault.Usage.Errorf("a --secret is not NAME=FILE; give a name and the file that holds the secret")
		}
		if _, twice := secrets[name]; twice {
			return nil, fault.Usage.Errorf("the secret %.60q is given twice; give it once", name)
		}
		content, err := readSecret(file)
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			kind := fault.Usage
			if errors.Is(err, fs.ErrNotExist) {
				kind = fault.NotFound
			}
			return nil, kind.Errorf("cannot read the file of the secret %.60q: %w; give NAME=FILE, not the secret itself", name, pathErr.Err)
		} else if err != nil {
			return nil, err
		}
		if err := mount.CheckSecret(name, len(content)); err != nil {
			return nil, err
		}
		secrets[name] = content
	}
	return secrets, nil
}

func readSecret(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, secretReadLimit))
}
