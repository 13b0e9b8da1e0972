package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
)

const (
	filesPerPackage = 50
	packageVersion  = "1.0.0"

	npmProject = `mkdir app; cp "$INPUTS"/npm/package*.json app; ln -s "$INPUTS/npm/tarballs" app`
	npmInstall = `cd app; npm ci --offline --cache "$INPUTS/npm/cache" --ignore-scripts --no-audit --no-fund --no-update-notifier >&2`
)

type object = map[string]any

// makeNPMProject packs made-up packages, writes a lock file for them, and installs them once so
// that every measured install finds npm's cache alike.
func (b *bench) makeNPMProject(ctx context.Context) error {
	dir := filepath.Join(b.inputs.dir, "npm")
	if err := os.MkdirAll(filepath.Join(dir, "tarballs"), 0o755); err != nil {
		return err
	}
	dependencies := object{}
	project := object{"name": "app", "version": packageVersion, "dependencies": dependencies}
	locked := object{"": project}
	random := rand.New(rand.NewPCG(1, 0))
	for number := range b.scale.npmPackages {
		name := fmt.Sprint("package-", number)
		tarball, err := packPackage(name, random)
		if err = errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		path, sum := "tarballs/"+name+".tgz", sha512.Sum512(tarball)
		if err := os.WriteFile(filepath.Join(dir, path), tarball, 0o644); err != nil {
			return err
		}
		dependencies[name] = "file:" + path
		locked["node_modules/"+name] = object{"version": packageVersion, "resolved": "file:" + path,
			"integrity": "sha512-" + base64.StdEncoding.EncodeToString(sum[:])}
	}
	lock := object{"name": "app", "version": packageVersion, "lockfileVersion": 3, "packages": locked}
	for name, value := range map[string]object{"package.json": project, "package-lock.json": lock} {
		text, err := json.Marshal(value)
		if err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), text, 0o644)); err != nil {
			return err
		}
	}
	return withScratch(b.inputs.dir, func(s *scratch) error {
		_, err := shell{s.dir, b.env()}.script(ctx, npmProject+"\n"+npmInstall)
		return err
	})
}

func packPackage(name string, random *rand.Rand) ([]byte, error) {
	var packed bytes.Buffer
	zipped := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipped)
	err := addToTar(archive, "package/package.json", fmt.Appendf(nil, `{"name":%q,"version":%q}`, name, packageVersion))
	for number := 1; number < filesPerPackage; number++ {
		err = errors.Join(err, addToTar(archive, fmt.Sprintf("package/lib/part-%d/module-%d.js", number/10, number), javaScript(random)))
	}
	err = errors.Join(err, archive.Close(), zipped.Close())
	return packed.Bytes(), err
}

// javaScript makes up a module. As in real packages, most are small and a few are large.
func javaScript(random *rand.Rand) []byte {
	size := 256 << random.IntN(7)
	var text []byte
	for len(text) < size {
		text = fmt.Appendf(text, "exports.scale%x = function (value) {\n  return value * %d + %d;\n};\n",
			random.Uint32(), random.IntN(1000), random.IntN(1000))
	}
	return text
}

func addToTar(archive *tar.Writer, name string, content []byte) error {
	if err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content))}); err != nil {
		return err
	}
	_, err := archive.Write(content)
	return err
}
