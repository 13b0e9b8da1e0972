package retention

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"time"

	"github.com/loamfs/loam/internal/disk"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/policy"
)

// The watch's file is the header, and then for each spell, little-endian:
//
//	spell[8] nanoseconds[8]
const (
	watchFile  = "idleness"
	watchEntry = 16
)

var watchFormat = disk.Format{Name: "record of idleness", Magic: "loamidl", Version: 1}

// A spell names one thing together with its last use, so any use begins another.
type spell uint64

func spellOf(text string) spell {
	sum := sha256.Sum256([]byte(text))
	return spell(binary.LittleEndian.Uint64(sum[:]))
}

// A watch is how long this home's daemons have seen each spell last, by the monotonic clock. What holds
// current state expires only when that agrees with the date, so no wrong clock on any host can take it early.
// Losing the watch only postpones.
type watch struct {
	home    disk.Dir
	log     *slog.Logger
	uptime  func() time.Duration
	watched map[spell]time.Duration
	asOf    time.Duration // the uptime
}

func openWatch(home disk.Dir, log *slog.Logger, uptime func() time.Duration) *watch {
	w := &watch{home: home, log: log, uptime: uptime, asOf: uptime()}
	content, err := home.ReadFile(watchFile)
	if err == nil {
		w.watched, err = decodeWatch(content)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Warn("idleness is counted afresh", "error", err)
	}
	return w
}

func decodeWatch(content []byte) (map[spell]time.Duration, error) {
	if err := watchFormat.Check(watchFile, content); err != nil {
		return nil, err
	}
	watched := map[spell]time.Duration{}
	for rest := content[disk.HeaderSize:]; len(rest) > 0; rest = rest[watchEntry:] {
		if len(rest) < watchEntry || binary.LittleEndian.Uint64(rest[8:]) > uint64(policy.Forever/2) {
			return nil, fault.Damaged.Errorf("%s is damaged", watchFile)
		}
		watched[spell(binary.LittleEndian.Uint64(rest))] = time.Duration(binary.LittleEndian.Uint64(rest[8:]))
	}
	return watched, nil
}

func encodeWatch(watched map[spell]time.Duration) []byte {
	content := watchFormat.Header()
	for s, length := range watched {
		content = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(content, uint64(s)), uint64(length))
	}
	return content
}

// A round is one pass's look at the spells.
type round struct {
	asOf         time.Duration
	before, seen map[spell]time.Duration
}

func (w *watch) begin() *round {
	r := &round{asOf: w.uptime(), before: map[spell]time.Duration{}, seen: map[spell]time.Duration{}}
	for s, length := range w.watched {
		r.before[s] = length + r.asOf - w.asOf
	}
	return r
}

// see returns how long a spell has been watched.
func (r *round) see(s spell) time.Duration {
	r.seen[s] = r.before[s]
	return r.seen[s]
}

// end keeps what a round saw. Only one that looked at everything can tell which spells are over.
func (w *watch) end(r *round, whole bool) {
	if !whole {
		maps.Copy(r.seen, r.before)
	}
	nothingToSave := len(w.watched) == 0 && len(r.seen) == 0
	// A spell that is new may have begun during the round, so the next one counts from its end.
	w.watched, w.asOf = r.seen, w.uptime()
	if nothingToSave {
		return
	}
	if err := w.home.Publish(watchFile, encodeWatch(w.watched)); err != nil {
		w.log.Warn("cannot save how long things have been idle", "error", err)
	}
}
