package store

func (v *view) orphans() ([]Ino, error) {
	places, err := v.places(volumeIno, kindOrphan)
	orphans := make([]Ino, len(places))
	for i, place := range places {
		orphans[i] = place.Dir // An orphan's key has its number where a name's has the directory.
	}
	return orphans, err
}

// Reclaim frees those of the inodes that are orphans and that the kernel has forgotten.
func (v *Volume) Reclaim(inos ...Ino) error {
	reclaimable := func(view view, ino Ino) (bool, error) {
		_, isOrphan, err := view.get(orphanKey(ino))
		return isOrphan && (v.kernel == nil || !v.kernel.Knows(ino)), err
	}
	for _, ino := range inos {
		// Most are not orphans, and must not wait for a restore or a seal as a change would.
		ok, err := read(v, func(view view) (bool, error) { return reclaimable(view, ino) })
		if ok {
			_, err = v.update(Request{}, func(t *tx) error {
				if ok, err := reclaimable(t.view, ino); !ok {
					return err
				}
				a, err := t.attr(ino)
				if err != nil {
					return err
				}
				t.dropOrphan(ino)
				return t.free(&a)
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ReclaimAll is Reclaim for every orphan. No request may be in hand, or it could free a file that is just being made.
func (v *Volume) ReclaimAll() error {
	orphans, err := read(v, func(view view) ([]Ino, error) { return view.orphans() })
	if err != nil {
		return err
	}
	return v.Reclaim(orphans...)
}
