package keys

import (
	"errors"
	"io/fs"

	"github.com/loamfs/loam/internal/disk"
)

// Verify reads the keys of a home that has no remote, and makes none. It returns
// the path of the master key, which is missing if the home is new.
func Verify(dir disk.Dir) (path string, err error) {
	path = dir.Path(masterFile)
	if names, err := dir.Names(); errors.Is(err, fs.ErrNotExist) || err == nil && len(names) == 0 {
		return path, nil
	}
	_, err = Open(dir, false)
	return path, err
}
