package integration

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

// A side is one of the two trees that the model compares, with what is open in it.
type side struct {
	root     string
	files    [3]int // descriptors; zero is a free slot
	mappings [][]byte
}

func (s *side) path(name string) string { return s.root + "/" + name }

// put fills a slot, closing what it held.
func (s *side) put(slot, fd int) (err error) {
	if s.files[slot] != 0 {
		err = unix.Close(s.files[slot])
	}
	s.files[slot] = fd
	return err
}

func (s *side) closeAll() (err error) {
	for _, memory := range s.mappings {
		err = errors.Join(err, unix.Munmap(memory))
	}
	s.mappings = nil
	for slot := range s.files {
		err = errors.Join(err, s.put(slot, 0))
	}
	return err
}

// An operation acts on one side. Its error is a bare errno, so that the sides' errors compare.
type operation func(*side) (result any, err error)

// Few names, so that operations collide. Sizes cross the page, inline and chunk limits.
var (
	modelName = rapid.SampledFrom([]string{"a", "b", "c", "d"})
	modelSlot = rapid.IntRange(0, len(side{}.files)-1)
	modelSize = rapid.OneOf(rapid.IntRange(0, 100), rapid.IntRange(4000, 9000), rapid.IntRange(60*kib, 300*kib), rapid.IntRange(mib, 3*mib))
	modelMode = rapid.SampledFrom([]uint32{0o644, 0o755, 0, 0o2775, 0o4711, 0o1777})
)

// drawPath mostly picks a path that exists, or a child of a directory that does.
func drawPath(t *rapid.T, native *side, existing bool) string {
	all, dirs := []string{}, []string{"."}
	check(t, fs.WalkDir(os.DirFS(native.root), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && name != "." {
			all = append(all, name)
			if entry.IsDir() {
				dirs = append(dirs, name)
			}
		}
		return err
	}))
	if len(all) > 0 && rapid.IntRange(0, 9).Draw(t, "anywhere") == 9 {
		return rapid.SampledFrom(all).Draw(t, "below") + "/" + modelName.Draw(t, "name")
	}
	if len(all) > 0 && existing {
		return rapid.SampledFrom(all).Draw(t, "path")
	}
	return path.Join(rapid.SampledFrom(dirs).Draw(t, "dir"), modelName.Draw(t, "name"))
}

// drawOpenSlot picks a slot that holds a descriptor.
func drawOpenSlot(t *rapid.T, native *side) int {
	var open []int
	for slot, fd := range native.files {
		if fd != 0 {
			open = append(open, slot)
		}
	}
	if len(open) == 0 {
		t.Skip("nothing is open")
	}
	return rapid.SampledFrom(open).Draw(t, "slot")
}

func drawData(t *rapid.T) []byte {
	return noise(rapid.IntRange(0, 3).Draw(t, "seed"), modelSize.Draw(t, "length"))
}

func drawOffset(t *rapid.T) int64 { return int64(modelSize.Draw(t, "offset")) }

// onPath makes an operation of a call that takes one path.
func onPath(name string, call func(path string) error) operation {
	return func(s *side) (any, error) { return nil, call(s.path(name)) }
}

// onFile makes an operation of a call that takes one descriptor.
func onFile(slot int, call func(fd int) error) operation {
	return func(s *side) (any, error) { return nil, call(s.files[slot]) }
}

func openInto(slot int, name string, flags int) operation {
	return func(s *side) (any, error) {
		fd, err := unix.Open(s.path(name), flags|unix.O_CLOEXEC, 0o644)
		if err != nil {
			return nil, err
		}
		return nil, s.put(slot, fd)
	}
}

func describeOpenFile(slot int) operation {
	return func(s *side) (any, error) {
		var stat unix.Stat_t
		if s.files[slot] == 0 {
			return nil, nil
		}
		if err := unix.Fstat(s.files[slot], &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			return stat.Mode, err
		}
		content, err := os.ReadFile(fmt.Sprint("/proc/self/fd/", s.files[slot]))
		return fmt.Sprintf("mode %o links %d size %d %s", stat.Mode, stat.Nlink, stat.Size, digest(content)), err
	}
}

// fileOperations draw an operation each, looking at the native side to make it a likely one.
var fileOperations = map[string]func(t *rapid.T, native *side) operation{
	"create": func(t *rapid.T, native *side) operation {
		extra := rapid.SampledFrom([]int{0, unix.O_EXCL, unix.O_TRUNC, unix.O_APPEND}).Draw(t, "flags")
		return openInto(modelSlot.Draw(t, "slot"), drawPath(t, native, false), unix.O_RDWR|unix.O_CREAT|extra)
	},
	"open": func(t *rapid.T, native *side) operation {
		flags := rapid.SampledFrom([]int{unix.O_RDWR, unix.O_RDWR | unix.O_NOFOLLOW, unix.O_WRONLY | unix.O_APPEND, unix.O_RDONLY}).Draw(t, "flags")
		return openInto(modelSlot.Draw(t, "slot"), drawPath(t, native, true), flags)
	},
	"tmpfile": func(t *rapid.T, _ *side) operation {
		return openInto(modelSlot.Draw(t, "slot"), ".", unix.O_RDWR|unix.O_TMPFILE)
	},
	"close": func(t *rapid.T, native *side) operation {
		slot := drawOpenSlot(t, native)
		return func(s *side) (any, error) { return nil, s.put(slot, 0) }
	},
	"save": func(t *rapid.T, native *side) operation {
		data := drawData(t)
		return onPath(drawPath(t, native, false), func(path string) error { return errors.Unwrap(os.WriteFile(path, data, 0o644)) })
	},
	"write": func(t *rapid.T, native *side) operation {
		slot, data, offset := drawOpenSlot(t, native), drawData(t), drawOffset(t)
		return func(s *side) (any, error) { return unix.Pwrite(s.files[slot], data, offset) }
	},
	"read": func(t *rapid.T, native *side) operation {
		slot, length, offset := drawOpenSlot(t, native), modelSize.Draw(t, "length"), drawOffset(t)
		return func(s *side) (any, error) {
			// Dropping clean pages makes the read reach the filesystem.
			if err := unix.Fadvise(s.files[slot], 0, 0, unix.FADV_DONTNEED); err != nil {
				return nil, err
			}
			buffer := make([]byte, length)
			n, err := unix.Pread(s.files[slot], buffer, offset)
			return digest(buffer[:max(n, 0)]), err
		}
	},
	"ftruncate": func(t *rapid.T, native *side) operation {
		size := drawOffset(t)
		return onFile(drawOpenSlot(t, native), func(fd int) error { return unix.Ftruncate(fd, size) })
	},
	"truncate": func(t *rapid.T, native *side) operation {
		size := drawOffset(t)
		return onPath(drawPath(t, native, true), func(path string) error { return unix.Truncate(path, size) })
	},
	"fallocate": func(t *rapid.T, native *side) operation {
		const keep = unix.FALLOC_FL_KEEP_SIZE
		mode := rapid.SampledFrom([]uint32{unix.FALLOC_FL_PUNCH_HOLE | keep, 0, keep, unix.FALLOC_FL_ZERO_RANGE, unix.FALLOC_FL_ZERO_RANGE | keep}).Draw(t, "mode")
		offset, length := drawOffset(t), int64(modelSize.Draw(t, "length"))
		return onFile(drawOpenSlot(t, native), func(fd int) error { return unix.Fallocate(fd, mode, offset, length) })
	},
	"fsync": func(t *rapid.T, native *side) operation {
		return onFile(drawOpenSlot(t, native), unix.Fsync)
	},
	"copy_file_range": func(t *rapid.T, native *side) operation {
		source, target := drawOpenSlot(t, native), drawOpenSlot(t, native)
		sourceStart, targetStart, length := drawOffset(t), drawOffset(t), modelSize.Draw(t, "length")
		return func(s *side) (any, error) {
			from, to := sourceStart, targetStart
			for left := length; ; {
				n, err := unix.CopyFileRange(s.files[source], &from, s.files[target], &to, left, 0)
				if left -= n; err != nil || n == 0 || left == 0 {
					return from, err
				}
			}
		}
	},
	// The mapping stays, dirty, until the sandbox's files are next closed.
	"mmap": func(t *rapid.T, native *side) operation {
		slot, data, offset := drawOpenSlot(t, native), drawData(t), drawOffset(t)
		return func(s *side) (any, error) {
			var stat unix.Stat_t
			if err := unix.Fstat(s.files[slot], &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size == 0 {
				return nil, err
			}
			memory, err := unix.Mmap(s.files[slot], 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
			if err != nil {
				return nil, err
			}
			s.mappings = append(s.mappings, memory)
			copy(memory[offset%stat.Size:], data)
			return digest(memory), nil
		}
	},
	"mkdir": func(t *rapid.T, native *side) operation {
		mode := modelMode.Draw(t, "mode")
		return onPath(drawPath(t, native, false), func(path string) error { return unix.Mkdir(path, mode) })
	},
	"symlink": func(t *rapid.T, native *side) operation {
		target := modelName.Draw(t, "target")
		return onPath(drawPath(t, native, false), func(path string) error { return unix.Symlink(target, path) })
	},
	"mknod": func(t *rapid.T, native *side) operation {
		return onPath(drawPath(t, native, false), func(path string) error { return unix.Mknod(path, unix.S_IFSOCK|0o600, 0) })
	},
	"link": func(t *rapid.T, native *side) operation {
		from, to := drawPath(t, native, true), drawPath(t, native, false)
		return func(s *side) (any, error) { return nil, unix.Link(s.path(from), s.path(to)) }
	},
	"link descriptor": func(t *rapid.T, native *side) operation {
		slot, to := drawOpenSlot(t, native), drawPath(t, native, false)
		return func(s *side) (any, error) {
			return nil, unix.Linkat(s.files[slot], "", unix.AT_FDCWD, s.path(to), unix.AT_EMPTY_PATH)
		}
	},
	"rename": func(t *rapid.T, native *side) operation {
		flags := rapid.SampledFrom([]uint{0, unix.RENAME_EXCHANGE, unix.RENAME_NOREPLACE}).Draw(t, "flags")
		from, to := drawPath(t, native, true), drawPath(t, native, rapid.Bool().Draw(t, "replace"))
		return func(s *side) (any, error) {
			return nil, unix.Renameat2(unix.AT_FDCWD, s.path(from), unix.AT_FDCWD, s.path(to), flags)
		}
	},
	"unlink": func(t *rapid.T, native *side) operation { return onPath(drawPath(t, native, true), unix.Unlink) },
	"rmdir":  func(t *rapid.T, native *side) operation { return onPath(drawPath(t, native, true), unix.Rmdir) },
	"chmod": func(t *rapid.T, native *side) operation {
		mode := modelMode.Draw(t, "mode")
		return onPath(drawPath(t, native, true), func(path string) error { return unix.Chmod(path, mode) })
	},
	"chown": func(t *rapid.T, native *side) operation {
		id := rapid.SampledFrom([]int{-1, 0, ordinaryID})
		uid, gid := id.Draw(t, "uid"), id.Draw(t, "gid")
		return onPath(drawPath(t, native, true), func(path string) error { return unix.Lchown(path, uid, gid) })
	},
	"setxattr": func(t *rapid.T, native *side) operation {
		name, value := "user."+modelName.Draw(t, "attribute"), rapid.SliceOfN(rapid.Byte(), 0, 20).Draw(t, "value")
		flags := rapid.SampledFrom([]int{0, unix.XATTR_CREATE, unix.XATTR_REPLACE}).Draw(t, "flags")
		return onPath(drawPath(t, native, true), func(path string) error { return unix.Setxattr(path, name, value, flags) })
	},
	"removexattr": func(t *rapid.T, native *side) operation {
		name := "user." + modelName.Draw(t, "attribute")
		return onPath(drawPath(t, native, true), func(path string) error { return unix.Removexattr(path, name) })
	},
}
