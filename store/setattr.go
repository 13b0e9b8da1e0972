package store

import "syscall"

// Field is a set of attributes.
type Field uint

// The attributes that SetAttr can change.
const (
	SetMode Field = 1 << iota
	SetUID
	SetGID
	SetSize
	SetAtime
	SetMtime
	// DropPrivileges clears the set-id bits, as a change by an unprivileged caller must.
	DropPrivileges
)

// SetAttr copies some fields of to into an inode.
func (v *Volume) SetAttr(request Request, ino Ino, fields Field, to Attr) error {
	_, err := v.update(request, func(t *tx) error {
		a, err := t.current(ino)
		if err != nil {
			return err
		}
		if fields&SetSize != 0 {
			if err := t.resize(&a, to.Size); err != nil {
				return err
			}
			a.Mtime = t.now
		}
		if fields&DropPrivileges != 0 {
			a.dropPrivileges()
		}
		if fields&SetMode != 0 {
			a.Mode = a.Type() | to.Mode&^syscall.S_IFMT
		}
		if fields&SetUID != 0 {
			a.UID = to.UID
		}
		if fields&SetGID != 0 {
			a.GID = to.GID
		}
		if fields&SetAtime != 0 {
			a.Atime = to.Atime
		}
		if fields&SetMtime != 0 {
			a.Mtime = to.Mtime
		}
		t.note(&a)
		return nil
	})
	return err
}
