package cas

import "github.com/loamfs/loam/internal/disk"

// Room returns how many more bytes of new data the disk may take. It is cheap, and can be below zero.
func (s *Store) Room() int64 { return s.dir.Room() - disk.Headroom }
