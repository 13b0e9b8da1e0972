package snapshot

import (
	"cmp"
	"encoding/hex"
	"errors"
	"io/fs"
	"time"

	"github.com/loamfs/loam/internal/catalog"
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/keys"
)

const (
	notesDir = "erasures"
	// noteLife is how long an erasure that was interrupted can be asked for its receipt.
	noteLife = 7 * 24 * time.Hour
	// noteInterval is the longest wait between two looks for notes that have expired.
	noteInterval = time.Hour
)

var noteFormat = disk.Format{Name: "note of an erasure", Magic: "loamnot", Version: 1}

// Note is a file that outlasts an owner's key, so that an erasure that was interrupted can still
// give its receipt. It can be found and read only by whoever gives the owner's name again.
type Note struct {
	home disk.Dir
	key  *keys.Key
	file string
}

// NoteOf returns the note of a user, or of the tenant if user is empty.
func (l *Library) NoteOf(tenant, user string) Note {
	key := l.ring.OfName(tenant, user)
	token := key.Blind(noteFormat.Magic)
	return Note{l.home, key, hex.EncodeToString(token[:])}
}

// Write durably replaces the note.
func (n Note) Write(value any) error {
	n.home.UseReserve()
	encoded, err := catalog.Marshal(value)
	dir, dirErr := n.home.Sub(notesDir)
	if err := cmp.Or(err, dirErr); err != nil {
		return err
	}
	return dir.Publish(n.file, append(noteFormat.Header(), n.key.Seal(encoded, nil)...))
}

// Read reports whether there is a note.
func (n Note) Read(value any) (bool, error) {
	name := notesDir + "/" + n.file
	content, err := n.home.ReadFile(name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err == nil {
		err = noteFormat.Check(n.home.Path(name), content)
	}
	if err != nil {
		return false, err
	}
	encoded, sound := n.key.Unseal(content[disk.HeaderSize:], nil)
	if !sound {
		return false, fault.Damaged.Errorf("%s is damaged: delete it", n.home.Path(name))
	}
	return true, catalog.Unmarshal(encoded, value)
}

// Remove deletes the note.
func (n Note) Remove() error {
	dir, err := n.home.Sub(notesDir)
	if err != nil {
		return err
	}
	return cmp.Or(dir.Remove(n.file), dir.Sync())
}

// expireNotes returns when to look again, also for what it could not read or delete.
func (l *Library) expireNotes() (wait time.Duration) {
	wait = noteInterval
	if _, _, err := l.home.Stat(notesDir); err != nil {
		return wait
	}
	dir, _ := l.home.Sub(notesDir)
	names, _ := dir.Names()
	for _, name := range names {
		_, written, err := dir.Stat(name)
		if left := noteLife - time.Since(written); err == nil && left > 0 {
			wait = min(wait, left)
		} else if err == nil {
			_ = dir.Remove(name)
		}
	}
	return wait
}
