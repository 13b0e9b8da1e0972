package store

import (
	"syscall"

	"github.com/loamfs/loam/cas"
	"github.com/loamfs/loam/internal/keys"
)

// Draft is a volume that nobody else sees until it is finished. It has no
// journal, and seals itself whenever its memory fills.
type Draft struct{ *Volume }

// Draft starts from a state. Its blobs are durable once out is committed.
func (s *Store) Draft(out *cas.Writer, from State) (Draft, error) {
	v := s.newVolume(from)
	v.draftOut = out
	var err error
	v.rules.Exclude, err = s.viewOf(from).patterns()
	return Draft{v}, err
}

// Finish seals the draft.
func (d Draft) Finish() (State, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.flushDraftLocked()
	return d.totals.state(d.base.Root()), err
}

func (v *Volume) flushDraftLocked() error {
	base, err := v.store.sealLayer(v.draftOut, v.base, v.layers[0])
	if err == nil {
		v.base, v.layers = base, []*layer{newLayer()}
	}
	return err
}

func (d Draft) edit(operation func(*tx) error) error {
	_, err := d.update(Request{}, operation)
	return err
}

// importInode runs an operation that calls copyInode, and then gives the new inode
// the source's extents. It shares their chunks.
func (d Draft) importInode(from *view, source *Attr, operation func(*tx) error) (Ino, error) {
	ino, err := d.update(Request{}, operation)
	for offset := int64(0); err == nil && source.Allocated > 0 && offset < source.Size; {
		var batch []span
		if batch, offset, err = from.batchOfPieces(source, offset); err == nil {
			err = d.edit(func(t *tx) error {
				for _, s := range batch {
					s.ino = Ino(ino)
					t.spans = append(t.spans, s)
				}
				return nil
			})
		}
	}
	return Ino(ino), err
}

// copyInode makes an inode with the attributes a, and with the link target and
// extended attributes of an inode of another tree.
func (t *tx) copyInode(from *view, source Ino, a *Attr) error {
	t.putAttr(a)
	t.bytes, t.result = t.bytes+a.cost(), uint64(a.Ino)
	if a.Type() == syscall.S_IFLNK {
		target, _, err := from.get(prefixKey(source, kindTarget))
		if err != nil {
			return err
		}
		t.put(prefixKey(a.Ino, kindTarget), target)
	}
	return t.copyXattrs(from, source, a)
}

func (t *tx) copyXattrs(from *view, source Ino, a *Attr) error {
	if a.xattrBytes == 0 {
		return nil
	}
	xattrs, err := from.rows(source, kindXattr)
	for _, xattr := range xattrs {
		t.put(xattrKey(a.Ino, xattr.key[prefixSize:]), xattr.value)
	}
	return err
}

// adoptAttrs gives an inode the attributes and extended attributes of one in
// another tree, and leaves its content.
func (t *tx) adoptAttrs(ino Ino, from *view, source Attr) error {
	old, err := t.attr(ino)
	if err == nil {
		err = t.dropXattrs(&old)
	}
	if err != nil {
		return err
	}
	a := source
	a.Ino = ino
	t.putAttr(&a)
	t.bytes += a.cost() - old.cost()
	return t.copyXattrs(from, source.Ino, &a)
}

// Transfer returns an equal state that needs no key but the writer's and those that keep accepts.
func (s *Store) Transfer(out *cas.Writer, state State, keep func(keys.Owner) bool) (State, error) {
	copied, err := s.forest.Tree(state.Root).Transfer(out, keep)
	state.Root = copied.Root()
	return state, err
}
