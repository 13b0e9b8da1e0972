package cluster

import (
	"errors"
	"time"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/objects"
)

// defaultLease is how long a silent host keeps what it holds. It beats three times in each.
const defaultLease = time.Minute

var beatFormat = disk.Format{Name: "heartbeat", Magic: "loambet", Version: 1}

func beatName(host Host) string { return "hosts/" + host.ID }

// Pulse renews all of a host's leases at once, with one heartbeat.
type Pulse struct {
	Cluster *Cluster
	// safe is when no lease had lapsed, as far as is known.
	beaten, safe time.Time
}

// Keep must be called every few seconds. It reports whether the leases had lapsed before it renewed them.
func (p *Pulse) Keep(holdsAny bool) (lapsed bool) {
	// By the wall clock, which other hosts go by and which runs on while this one is suspended.
	c, now := p.Cluster, time.Now().Round(0)
	if !holdsAny || p.safe.IsZero() {
		p.safe = now
	}
	if !holdsAny || now.Sub(p.beaten).Abs() < c.lease/3 || c.Failure() != nil {
		return false
	}
	name := beatName(c.Self)
	if c.Note(c.bucket.Put(c.ctx, name, seal(beatFormat, c.Master, name, now))) != nil {
		return false
	}
	lapsed = now.Sub(p.safe) >= c.lease
	p.beaten, p.safe = now, now
	return lapsed
}

// Lapsed reports whether the writer of a stamp has been silent for a lease. A wrong clock
// makes the answer wrong, and then work goes to a fork or waits, but none is lost.
func (c *Cluster) Lapsed(stamp Stamp) (bool, error) { return c.Silent(stamp, 0) }

// Silent is Lapsed for a time that may be longer than a lease.
func (c *Cluster) Silent(stamp Stamp, atLeast time.Duration) (bool, error) {
	if atLeast = max(atLeast, c.lease); time.Since(stamp.Time) < atLeast {
		return false, nil
	}
	name := beatName(stamp.Writer)
	content, err := c.bucket.Get(c.ctx, name)
	if err = c.Note(err); errors.Is(err, objects.ErrMissing) {
		return true, nil
	}
	var beat time.Time
	if err == nil {
		err = c.unseal(beatFormat, c.Master, name, content, &beat)
	}
	return err == nil && time.Since(beat) >= atLeast, err
}
