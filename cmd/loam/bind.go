package main

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/mount"
)

// hostBinds reads the values of --bind.
func hostBinds(flags []string) ([]mount.Bind, error) {
	var binds []mount.Bind
	for _, flag := range flags {
		rest, readOnly := strings.CutSuffix(flag, ":ro")
		dir, path, _ := strings.Cut(rest, ":")
		if dir == "" || !filepath.IsAbs(path) || filepath.Clean(path) == "/" || strings.Contains(path, ":") {
			return nil, fault.Usage.Errorf("--bind %q is not DIR:PATH[:ro], with an absolute PATH other than /", flag)
		}
		source, err := filepath.Abs(dir)
		if err != nil {
			return nil, err
		}
		switch info, err := os.Stat(source); {
		case errors.Is(err, fs.ErrNotExist):
			return nil, fault.NotFound.Errorf("cannot bind %q, which does not exist", dir)
		case err != nil:
			return nil, err
		case !info.IsDir():
			return nil, fault.Usage.Errorf("cannot bind %q, which is not a directory", dir)
		}
		binds = append(binds, mount.Bind{Path: filepath.Clean(path), Source: source, ReadOnly: readOnly})
	}
	return binds, nil
}

// checkBinds refuses a bind that covers a route: what the command wrote there would not be saved.
func checkBinds(binds, routes []mount.Bind) error {
	for _, bind := range binds {
		for _, route := range routes {
			if strings.HasPrefix(route.Path+"/", bind.Path+"/") {
				return fault.Usage.Errorf("a bind at %q would hide the sandbox's %q; choose another path", bind.Path, route.Path)
			}
		}
	}
	return nil
}
