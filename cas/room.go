package cas

import (
	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/objects"
)

// Room returns how many more bytes of new data the disk may take, once the cache has given way. It is cheap, and can be below zero.
func (s *Store) Room() int64 {
	room := s.dir.Room()
	if s.remote != nil && room < objects.SpareRoom {
		s.remote.cache.Trim()
		room = s.dir.Room()
	}
	return room - disk.Headroom
}
