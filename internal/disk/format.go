package disk

import "github.com/loamfs/loam/internal/fault"

// HeaderSize is the length of the header that starts every stored file.
const HeaderSize = 8

// Format names a kind of stored file. Its header is the version byte and then the magic.
type Format struct {
	Name    string
	Magic   string // HeaderSize-1 bytes
	Version byte
}

// Header returns the bytes that start a new file.
func (f Format) Header() []byte { return append([]byte{f.Version}, f.Magic...) }

// Check refuses content that is of another kind (fault.Damaged) or of another version (fault.Other).
func (f Format) Check(path string, content []byte) error {
	if len(content) < HeaderSize || string(content[1:HeaderSize]) != f.Magic {
		return fault.Damaged.Errorf("%s is damaged: it does not start as a Loam %s does", path, f.Name)
	}
	if content[0] != f.Version {
		return fault.Other.Errorf("%s has %s format version %d, but this Loam reads only version %d: upgrade Loam",
			path, f.Name, content[0], f.Version)
	}
	return nil
}
