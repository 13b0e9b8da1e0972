package sandbox

import (
	"io"

	"github.com/loamfs/loam/client"
	"github.com/loamfs/loam/internal/fault"
	"github.com/loamfs/loam/internal/ref"
	"github.com/loamfs/loam/internal/transcript"
	"github.com/loamfs/loam/snapshot"
	"github.com/loamfs/loam/store"
)

// transcript returns the volume to read it from. A sandbox has none until its first append, and reads as empty.
func (st *state) transcript() *store.Volume {
	if st.snapshot != nil {
		return st.manager.library.View(st.snapshot.Volumes[snapshot.TranscriptVolume])
	}
	if live := st.history.Volume(snapshot.TranscriptVolume); live != nil {
		return live
	}
	return st.manager.library.View(store.State{})
}

// openConversation opens a live sandbox whose transcript is about to change.
func (m *Manager) openConversation(tenant string, r ref.Ref) (*state, *store.Volume, error) {
	if r.Snapshot != "" {
		return nil, nil, fault.Usage.Errorf("%q is a snapshot, which cannot change; leave out the @, or fork it first", r)
	}
	st, err := m.open(tenant, r)
	if err != nil {
		return nil, nil, err
	}
	var volume *store.Volume
	if err = st.claimOwn(false); err == nil {
		volume, err = st.history.EnsureVolume(snapshot.TranscriptVolume)
	}
	if err != nil {
		st.close()
	}
	return st, volume, err
}

// AppendTranscript adds JSON Lines to a stream of a sandbox's transcript.
func (m *Manager) AppendTranscript(tenant string, r ref.Ref, stream string, lines io.Reader, once snapshot.Once) (client.Appended, error) {
	batch, err := transcript.ReadBatch(lines)
	if err != nil {
		return client.Appended{}, err
	}
	st, volume, err := m.openConversation(tenant, r)
	if err != nil {
		return client.Appended{}, err
	}
	defer st.close()
	// Files first, or after a power cut the transcript could tell of writes that are gone.
	if err := st.syncFiles(); err != nil {
		return client.Appended{}, err
	}
	return transcript.Append(volume, stream, batch, once)
}

// syncFiles makes the writes so far durable, on every stored route that the sandbox may write to.
func (st *state) syncFiles() error {
	var volumes []*store.Volume
	for _, r := range st.settings.routes() {
		if own := st.history.Volume(r.Path); own != nil && isOwn(r) {
			volumes = append(volumes, own)
		}
	}
	shared, err := st.companions()
	for _, h := range shared {
		volumes = append(volumes, h.Volume(rootPath))
	}
	for i := 0; i < len(volumes) && err == nil; i++ {
		err = volumes[i].Sync()
	}
	return err
}

// ReadTranscript opens entries of the transcript that r names. The caller calls done when it has read them.
func (m *Manager) ReadTranscript(tenant string, r ref.Ref, query client.TranscriptQuery) (lines *io.SectionReader, done func(), err error) {
	st, err := m.open(tenant, r)
	if err != nil {
		return nil, nil, err
	}
	if lines, err = transcript.Read(st.transcript(), query); err != nil {
		st.close()
		return nil, nil, err
	}
	return lines, st.close, nil
}

// ListStreams describes the streams of the transcript that r names, or only one.
func (m *Manager) ListStreams(tenant string, r ref.Ref, only string) ([]client.Stream, error) {
	st, err := m.open(tenant, r)
	if err != nil {
		return nil, err
	}
	defer st.close()
	return transcript.List(st.transcript(), only)
}

// RemoveTranscript removes a stream of a sandbox's live transcript, or with "" all.
func (m *Manager) RemoveTranscript(tenant string, r ref.Ref, only string, once snapshot.Once) (client.RemovedStreams, error) {
	st, volume, err := m.openConversation(tenant, r)
	if err != nil {
		return client.RemovedStreams{}, err
	}
	defer st.close()
	return transcript.Remove(volume, only, once)
}

// addTranscript makes a conversation go with its files, but never to another lineage.
func (all *edits) addTranscript(source, live *state) error {
	from, has := source.snapshot.Volumes[snapshot.TranscriptVolume]
	if source.info.Lineage != live.info.Lineage || !has && live.history.Volume(snapshot.TranscriptVolume) == nil {
		return nil
	}
	all.add(snapshot.TranscriptVolume, func(e *snapshot.Edit) error { return e.Set(snapshot.TranscriptVolume, from) })
	_, err := live.history.EnsureVolume(snapshot.TranscriptVolume)
	return err
}
