package snapshot

import (
	"container/list"
	"maps"
	"sync"
)

// consulted is the snapshots that were looked up since the oldest hold began. A request may be
// about to fork, merge, attach or link to one, which no record shows yet, so expiry spares them.
type consulted struct {
	mu    sync.Mutex
	clock uint64
	holds list.List // when each began, oldest first
	at    map[ID]uint64
	// going has those whose removal is being recorded.
	going map[ID]bool
}

func (c *consulted) hold() (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clock++
	return c.releaser(c.holds.PushBack(c.clock))
}

// holdAll also keeps what the holds that began earlier have looked up. Such a
// request may make its record after the caller has read, and end before the caller acts.
func (c *consulted) holdAll() (release func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.releaser(c.holds.PushFront(uint64(0)))
}

func (c *consulted) releaser(held *list.Element) func() {
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		oldest := c.holds.Front() == held
		if c.holds.Remove(held); c.holds.Len() == 0 {
			c.at = nil
		} else if horizon := c.holds.Front().Value.(uint64); oldest {
			maps.DeleteFunc(c.at, func(_ ID, at uint64) bool { return at < horizon })
		}
	})
}

// note reports false if it is too late to keep the snapshot.
func (c *consulted) note(id ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.going[id] {
		return false
	}
	if c.holds.Len() > 0 {
		if c.at == nil {
			c.at = map[ID]uint64{}
		}
		c.at[id] = c.clock
	}
	return true
}

// condemn reports whether a snapshot may go. If so, nobody finds it until pardon.
func (c *consulted) condemn(id ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, seen := c.at[id]; seen {
		return false
	}
	if c.going == nil {
		c.going = map[ID]bool{}
	}
	c.going[id] = true
	return true
}

func (c *consulted) pardon(id ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.going, id)
}
