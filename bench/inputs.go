package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
)

// inputs are the files that the work starts from.
type inputs struct {
	dir       string
	treeTar   string
	treeFiles []string // the regular files in treeTar
}

func newInputs(ctx context.Context, dir string, sc scale) (*inputs, error) {
	in := &inputs{dir: dir, treeTar: filepath.Join(dir, "go.tar")}
	root, err := shell{}.output(ctx, "go", "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	listing, err := shell{dir: root}.output(ctx, "tar", "--create", "--verbose", "--quoting-style=literal",
		"--dereference", "--file", in.treeTar, sc.tree)
	for name := range strings.SplitSeq(listing, "\n") {
		if !strings.HasSuffix(name, "/") {
			in.treeFiles = append(in.treeFiles, name)
		}
	}
	return in, err
}

// unpackTree puts the Go tree at dir/src, and syncs nothing.
func (in *inputs) unpackTree(ctx context.Context, dir string) error {
	return shell{dir: dir}.run(ctx, "tar", "--extract", "--no-same-owner", "--file", in.treeTar)
}

// env is what the scripts of the steps may refer to.
func (b *bench) env() []string {
	return []string{
		"INPUTS=" + b.inputs.dir,
		"TREE_TAR=" + b.inputs.treeTar,
		"SUBTREE=" + b.scale.subtree,
		"GO_PACKAGE=" + b.scale.goPackage,
		fmt.Sprint("APPENDS=", b.scale.appends),
		fmt.Sprint("TRANSACTIONS=", b.scale.transactions),
	}
}
