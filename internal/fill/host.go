package fill

import (
	"archive/tar"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/store"
)

type fileID struct{ device, ino uint64 }

// hostCopy reads through an os.Root, so that a link swapped in meanwhile cannot lead it elsewhere.
type hostCopy struct {
	*filler
	root *os.Root
	// firstNames finds the earlier name of a hard link.
	firstNames map[fileID]string
}

// Host copies a file or a directory of the host. Symbolic links below it stay links, and sockets are left out.
func Host(volume *store.Volume, at, hostPath string) error {
	resolved, err := filepath.EvalSymlinks(hostPath)
	if errors.Is(err, fs.ErrNotExist) {
		return fault.NotFound.Errorf("%q does not exist on the host", hostPath)
	} else if err != nil {
		return err
	}
	root, err := os.OpenRoot(filepath.Dir(resolved))
	if err != nil {
		return err
	}
	defer root.Close()
	c := hostCopy{newFiller(volume, at), root, map[fileID]string{}}
	if err := c.entry(path.Join(".", filepath.Base(resolved)), ""); err != nil {
		return err
	}
	return c.finish()
}

func (c *hostCopy) entry(source, name string) error {
	info, err := c.root.Lstat(source)
	if err != nil || info.Mode().Type() == fs.ModeSocket {
		return err
	}
	var target string
	if info.Mode().Type() == fs.ModeSymlink {
		if target, err = c.root.Readlink(source); err != nil {
			return err
		}
	}
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name = name
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Nlink > 1 && !info.IsDir() {
		id := fileID{stat.Dev, stat.Ino}
		if first, seen := c.firstNames[id]; seen {
			return c.add(&tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: first}, nil)
		}
		c.firstNames[id] = name
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return c.add(header, nil)
	}
	file, err := c.root.OpenFile(source, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	var children []string
	if err = c.add(header, file); err == nil && info.IsDir() {
		children, err = file.Readdirnames(0)
	}
	err = errors.Join(err, file.Close())
	for i := 0; err == nil && i < len(children); i++ {
		err = c.entry(path.Join(source, children[i]), path.Join(name, children[i]))
	}
	return err
}
