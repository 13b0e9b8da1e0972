// Package transcript keeps a sandbox's conversation as files of a volume that is
// never mounted, so that it is snapshotted, forked, rewound, collected and checked with the rest.
//
//	/                     xattr position: how many entries have been appended
//	streams/STREAM/       xattr name
//	streams/STREAM/lines  the entries, each ended by a newline
//	streams/STREAM/ends   where each entry ends in lines, in eight bytes
//	streams/STREAM/uuids/ an empty file for each uuid
//	receipts/KEY          an xattr for each fact of a request with an idempotency key
//	removed/              streams that are gone, until their files have been deleted
package transcript

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/scan"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

const (
	maxStreams = 10_000
	maxBytes   = 4 << 30
	// fileCost is what each uuid and receipt counts towards maxBytes.
	fileCost = 256
)

// Position returns how many entries have been appended to a transcript. Removing a stream does not lower it.
func Position(v *store.Volume) (int64, error) {
	text, err := v.Xattr(store.Root, "position")
	if err != nil {
		return 0, unlessMissing(err)
	}
	return strconv.ParseInt(text, 10, 64)
}

// Append adds a batch to a stream, whole or not at all, and returns once it is durable.
func Append(v *store.Volume, name string, batch Batch, once snapshot.Once) (client.Appended, error) {
	name = cmp.Or(name, client.MainStream)
	if err := checkName(name); err != nil {
		return client.Appended{}, err
	}
	return change(v, once, func(v *store.Volume) (done client.Appended, changed bool, err error) {
		s, err := findStream(v, name)
		if err != nil {
			return done, false, err
		}
		if done.Position, err = Position(v); err != nil {
			return done, false, err
		}
		done.Stream, done.Entries = name, s.entries()
		if done.Appended, err = s.append(batch); err != nil {
			return done, false, err
		}
		if done.Dropped = len(batch) - done.Appended; done.Appended == 0 {
			return done, false, nil
		}
		if bytes, files := v.Usage(); bytes+files*fileCost > maxBytes {
			return done, false, fault.Refused.Errorf("nothing was appended, because a transcript may have %d GiB; remove a stream with \"loam transcript rm\"", maxBytes>>30)
		}
		done.Entries, done.Position = done.Entries+int64(done.Appended), done.Position+int64(done.Appended)
		return done, true, v.SetXattr(store.Request{}, store.Root, "position", strconv.FormatInt(done.Position, 10), 0)
	})
}

// change makes an edit and its receipt one durable change.
func change[T any](v *store.Volume, once snapshot.Once, edit func(*store.Volume) (outcome T, changed bool, err error)) (outcome T, err error) {
	err = v.Transact(func(v *store.Volume) (err error) {
		var found, changed bool
		noted := &receipts{volume: v}
		if outcome, found, err = snapshot.Recall[T](once, noted); found || err != nil {
			return err
		}
		if outcome, changed, err = edit(v); changed && err == nil {
			once.Note(noted, outcome)
		}
		return cmp.Or(err, noted.failure)
	})
	if errors.Is(err, syscall.EDQUOT) {
		err = fault.Refused.Errorf("the transcript is unchanged, because that would pass the owner's quota; remove something, or raise it")
	}
	if err != nil {
		return outcome, err
	}
	// Even if nothing changed: what made this request a repeat may not be durable yet.
	return outcome, v.Sync()
}

// Read returns the entries that a query selects, as they are now. Only the main stream may be missing.
func Read(v *store.Volume, query client.TranscriptQuery) (*io.SectionReader, error) {
	name := cmp.Or(query.Stream, client.MainStream)
	if err := checkName(name); err != nil {
		return nil, err
	}
	s, err := findStream(v.Instant(), name)
	if err != nil {
		return nil, err
	}
	if !s.exists() && name != client.MainStream {
		return nil, errNoStream(name)
	}
	skip := min(query.After, s.entries())
	if query.Last > 0 {
		skip = max(skip, s.entries()-query.Last)
	}
	return s.after(skip)
}

// List describes the streams by name, or only the one that is named.
func List(v *store.Volume, only string) ([]client.Stream, error) {
	streams, err := selectStreams(v.Instant(), only)
	list := make([]client.Stream, len(streams))
	for i, s := range streams {
		list[i] = client.Stream{Name: s.name, Entries: s.entries(), Bytes: s.lines.Size, Changed: s.lines.Mtime.Time()}
	}
	slices.SortFunc(list, func(a, b client.Stream) int { return strings.Compare(a.Name, b.Name) })
	return list, err
}

// Texts returns the streams of a transcript that does not change, to scan. A line's number is its entry's.
func Texts(v *store.Volume) ([]scan.File, error) {
	streams, err := selectStreams(v, "")
	texts := make([]scan.File, len(streams))
	for i, s := range streams {
		texts[i] = scan.File{Path: snapshot.TranscriptVolume + "/" + s.name, Volume: v, Attr: s.lines}
	}
	return texts, err
}

// Remove removes a stream with its uuids, or with "" every stream.
func Remove(v *store.Volume, only string, once snapshot.Once) (client.RemovedStreams, error) {
	return remove(v, once, func(v *store.Volume) ([]*stream, error) { return selectStreams(v, only) })
}

// Expire removes every stream, unless the transcript has left a position.
func Expire(v *store.Volume, position int64) (client.RemovedStreams, error) {
	return remove(v, "", func(v *store.Volume) ([]*stream, error) {
		if now, err := Position(v); now != position || err != nil {
			return nil, cmp.Or(err, snapshot.ErrUsed)
		}
		return selectStreams(v, "")
	})
}

func remove(v *store.Volume, once snapshot.Once, choose func(*store.Volume) ([]*stream, error)) (client.RemovedStreams, error) {
	done, err := change(v, once, func(v *store.Volume) (done client.RemovedStreams, changed bool, err error) {
		streams, err := choose(v)
		for i := 0; i < len(streams) && err == nil; i++ {
			done.Streams, done.Entries = done.Streams+1, done.Entries+streams[i].entries()
			err = streams[i].discard()
		}
		// A repeat must not take the streams that have been made since.
		return done, true, err
	})
	if err != nil {
		return done, err
	}
	return done, purge(v)
}

func errNoStream(name string) error {
	return fault.NotFound.Errorf("the transcript has no stream %.300q; \"loam transcript list\" shows what it has", name)
}

func unlessMissing(err error) error {
	if err == syscall.ENOENT || err == syscall.ENODATA { //nolint:errorlint // A wrapped one is from the host's disk.
		return nil
	}
	return err
}
