package journal

import (
	"errors"
	"strings"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

// Salvage cuts a damaged journal, which must not be open, back to the records
// before the damage. It first copies each segment that loses any to another directory.
func Salvage(dir, copies disk.Dir, volume string, key *keys.Key, from Position) error {
	found, err := (&Journal{dir: dir, volume: volume, key: key}).find()
	if err != nil {
		return err
	}
	var damaged string
	var sound int64
	for _, s := range found {
		if s.first < from {
			continue
		}
		if damaged == "" {
			sound = 0
			err = s.log.Verify(func(_ []byte, next int64) error { sound = next; return nil })
			if err == nil {
				continue
			} else if !errors.Is(err, fault.Damaged) {
				return err
			}
			damaged = s.log.Name()
		}
		content, err := dir.ReadFile(s.log.Name())
		if err == nil {
			err = copies.Publish(s.log.Name(), content)
		}
		if err != nil {
			return err
		}
	}
	if damaged == "" {
		return nil
	}
	// Open discards the later segments, since they now follow a gap.
	file, err := dir.Open(damaged)
	if err != nil {
		return err
	}
	return errors.Join(file.Truncate(sound), file.Sync(), file.Close())
}

// Segments returns the names of a directory's segments, by volume.
func Segments(dir disk.Dir) (map[string][]string, error) {
	names, err := dir.Names()
	segments := map[string][]string{}
	for _, name := range names {
		if volume, first, _ := strings.Cut(name, "-"); len(first) == 16 {
			segments[volume] = append(segments[volume], name)
		}
	}
	return segments, err
}
