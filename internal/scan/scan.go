// Package scan finds what should not be in a sandbox's files: credentials, configuration that
// runs code when work resumes, and leftover temporary files. Nothing in those files can configure it.
package scan

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"syscall"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/store"
)

const (
	// Limits on the findings that are listed. Each kind has its own, so that none crowds out another.
	maxOfFile = 100
	maxOfKind = 5000
	// maxPath is the kernel's limit. A tree can be deeper, and its paths are then shortened.
	maxPath = 4095
	// batch is how many entries of a directory are in memory at a time.
	batch = 256
)

// Root is a volume that does not change, and where the sandbox sees it.
type Root struct {
	Path   string
	Volume *store.Volume
}

// A directory is one whose listing is unfinished, with what it says about its entries.
type directory struct {
	File
	cookie    uint64
	git       bool // It is a repository's own directory.
	hooks     bool // It is, or lies in, a directory of git hooks.
	temporary bool
}

type scanner struct {
	temporary patterns
	report    client.Scanned
	listed    map[client.FindingKind]int
}

// Volumes scans every file of some volumes, and follows no symbolic link. The texts
// are no sandbox's files, so only their secrets count.
func Volumes(ctx context.Context, roots []Root, texts []File, req client.ScanRequest) (client.Scanned, error) {
	s := scanner{temporary: req.Temporary, listed: map[client.FindingKind]int{}, report: client.Scanned{Findings: []client.Finding{}}}
	if err := s.temporary.check(); err != nil {
		return client.Scanned{}, err
	}
	for _, root := range roots {
		if err := s.walk(ctx, root); err != nil {
			return client.Scanned{}, err
		}
	}
	for _, text := range texts {
		if err := s.search(ctx, text); err != nil {
			return client.Scanned{}, err
		}
	}
	slices.SortFunc(s.report.Findings, func(a, b client.Finding) int {
		return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Rule, b.Rule))
	})
	return s.report, nil
}

// walk does not recurse, since a tree can be of any depth.
func (s *scanner) walk(ctx context.Context, root Root) error {
	top, err := s.enter(directory{}, File{root.Path, root.Volume, store.Attr{Ino: store.Root}})
	if err != nil {
		return err
	}
	for todo := []directory{top}; len(todo) > 0; {
		dir := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		entries, err := root.Volume.Entries(dir.Attr.Ino, dir.cookie, batch, true)
		if err != nil {
			return dir.failed(err)
		}
		if len(entries) >= batch {
			dir.cookie = entries[len(entries)-1].Cookie
			todo = append(todo, dir)
		}
		for _, entry := range entries {
			f := File{join(dir.Path, entry.Name), root.Volume, entry.Attr}
			if err := s.examine(ctx, dir, f); err != nil {
				return err
			}
			if entry.IsDir() {
				below, err := s.enter(dir, f)
				if err != nil {
					return err
				}
				todo = append(todo, below)
			}
		}
	}
	return nil
}

func join(dir, name string) string {
	joined := path.Join(dir, name)
	if len(joined) > maxPath {
		return joined[:maxPath/4] + "…" + joined[len(joined)-maxPath/2:]
	}
	return joined
}

func (s *scanner) enter(parent directory, f File) (directory, error) {
	name := path.Base(f.Path)
	dir := directory{
		File: f, cookie: store.FirstCookie, git: name == ".git", hooks: parent.hooks || holdsHooks(parent, name),
		temporary: parent.temporary || s.temporary.match(name) || parent.Attr.Ino == store.Root && temporaryDirs.matchFolded(name),
	}
	// A repository can have any name, but git needs its HEAD.
	if _, err := f.Volume.Lookup(store.Request{}, store.Place{Dir: f.Attr.Ino, Name: "HEAD"}); err == nil {
		dir.git = true
	} else if !errors.Is(err, syscall.ENOENT) {
		return dir, f.failed(err)
	}
	return dir, nil
}

func (s *scanner) search(ctx context.Context, f File) error {
	findings, err := f.Secrets(ctx, maxOfFile+1)
	if s.add(findings); f.Attr.Type() == syscall.S_IFREG {
		s.report.Files, s.report.Bytes = s.report.Files+1, s.report.Bytes+f.Attr.Allocated
	}
	return err
}

func (s *scanner) examine(ctx context.Context, dir directory, f File) error {
	if err := s.search(ctx, f); err != nil || f.Attr.IsDir() {
		return err
	}
	if name := path.Base(f.Path); dir.temporary || s.temporary.match(name) || temporaryFiles.matchFolded(name) {
		s.add(f.place(client.Finding{Kind: client.FindingTemporary, Rule: "temporary-input"}))
	}
	findings, err := runsCode(dir, f)
	if err != nil {
		return f.failed(err)
	}
	s.add(f.place(findings...))
	return nil
}

// add lists the findings of one file, as far as there is room.
func (s *scanner) add(findings []client.Finding) {
	for i, finding := range findings {
		if i == maxOfFile || s.listed[finding.Kind] == maxOfKind {
			s.report.More = true
			return
		}
		s.listed[finding.Kind]++
		s.report.Findings = append(s.report.Findings, finding)
	}
}
