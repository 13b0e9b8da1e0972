package store

import "github.com/loamfs/loam/internal/fault"

// Kernel is the cache in front of a mounted volume.
type Kernel interface {
	// Knows reports whether the kernel may still name an inode in a request.
	Knows(Ino) bool
	// IsOpen reports whether a process has a file open.
	IsOpen(Ino) bool
	// IsOpenToWrite reports whether one has it open for writing.
	IsOpenToWrite(Ino) bool
	// Flush returns once the stores made so far through shared mappings have been written.
	Flush() error
	// NewNotifier prepares to tell the kernel of a replacement.
	NewNotifier() (Notifier, error)
}

// Notifier carries one Invalidation to the kernel.
type Notifier interface {
	// Arm hands over the invalidation. From then on it is delivered even if this process dies.
	Arm(*Invalidation) error
	// Fire delivers it, and waits for that.
	Fire() error
}

// Invalidation is what the kernel must forget after a replacement, in this order.
type Invalidation struct {
	// Directories may have a lookup or a listing in flight whose answer is out of date.
	Directories []Ino
	// Names now point elsewhere. NewDirectories pointed nowhere, and now to a
	// directory that a process may enter before the kernel is told.
	Names, NewDirectories []Place
	// Listings have other entries, and Attributes other attributes.
	Listings, Attributes []Ino
}

// Attach puts a kernel in front of the volume. There can be only one, since a
// second would not see the first one's changes.
func (v *Volume) Attach(kernel Kernel) error {
	v.attachment.Lock()
	defer v.attachment.Unlock()
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.kernel != nil {
		return fault.Conflict.Errorf("the volume is already mounted: bind that mount instead")
	}
	v.kernel = kernel
	v.recall.begin(v.store, v.base)
	return nil
}

// Detach waits for any work that needs the kernel to be served, calls stop, and forgets the kernel.
func (v *Volume) Detach(stop func()) {
	v.attachment.Lock()
	defer v.attachment.Unlock()
	stop()
	v.recall.end(v.store)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.kernel = nil
}

// Flush collects the stores made through shared mappings. They arrive as writes,
// so the caller must not hold anything that a seal needs.
func (v *Volume) Flush() error {
	v.attachment.RLock()
	defer v.attachment.RUnlock()
	if v.kernel == nil {
		return nil
	}
	return v.kernel.Flush()
}
