package fs

import (
	"strings"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

// checkXattr accepts the namespaces that ext4 stores as they are. Access control
// lists are refused, because storing one that nothing enforces would mislead.
func checkXattr(name string) error {
	switch namespace, rest, dotted := strings.Cut(name, "."); {
	case !dotted || (namespace != "user" && namespace != "trusted" && namespace != "security"):
		return syscall.EOPNOTSUPP
	case rest == "":
		return syscall.EINVAL
	}
	return nil
}

// replySized answers with a value, or with its length if that is all the caller has room for.
func (r *request) replySized(room uint32, value string) error {
	switch {
	case room == 0:
		output[fuse.GetXAttrOut](r).Size = uint32(len(value))
	case len(value) > int(room):
		return syscall.ERANGE
	default:
		r.write(value)
	}
	return nil
}

func (r *request) getXattr() error {
	in, payload := input[fuse.GetXAttrIn](r)
	name, _ := cutName(payload)
	if err := checkXattr(name); err != nil {
		return err
	}
	value, err := r.volume.Xattr(r.ino(), name)
	if err != nil {
		return err
	}
	return r.replySized(in.Size, value)
}

func (r *request) listXattr() error {
	in, _ := input[fuse.GetXAttrIn](r)
	names, err := r.volume.Xattrs(r.ino())
	if err != nil {
		return err
	}
	var list strings.Builder
	for _, name := range names {
		if r.header.Uid == 0 || !strings.HasPrefix(name, "trusted.") {
			list.WriteString(name + "\x00")
		}
	}
	return r.replySized(in.Size, list.String())
}

func (r *request) setXattr() error {
	// go-fuse's struct is the extended one, which is not negotiated.
	type setXattrIn struct {
		fuse.InHeader
		_, flags uint32
	}
	in, payload := input[setXattrIn](r)
	name, value := cutName(payload)
	if err := checkXattr(name); err != nil {
		return err
	}
	return r.volume.SetXattr(r.change(), r.ino(), name, string(value), in.flags)
}

func (r *request) removeXattr() error {
	_, payload := input[fuse.InHeader](r)
	name, _ := cutName(payload)
	if err := checkXattr(name); err != nil {
		return err
	}
	return r.volume.RemoveXattr(r.change(), r.ino(), name)
}
