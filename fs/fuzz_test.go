package fs

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/loamfs/loam/internal/alloctest"
	"github.com/loamfs/loam/internal/blobtest"
	"github.com/loamfs/loam/store"
)

// FuzzRequest sends any request to a volume with a file, a directory and a link.
func FuzzRequest(f *testing.F) {
	volumes, pool := store.New(blobtest.New(f).Blobs), &Pool{log: slog.New(slog.DiscardHandler)}
	in, out := make([]byte, bufferBytes), make([]byte, bufferBytes)
	for opcode := range uint8(len(operations)) {
		f.Add(opcode, uint8(store.Root), []byte("file\x00dir\x00"))
		f.Add(opcode, uint8(store.Root+1), bytes.Repeat([]byte{2, 0, 0, 0, 0, 0, 0, 0}, 12))
	}
	f.Fuzz(func(t *testing.T, opcode, ino uint8, body []byte) {
		m := &mounted{T: t, volume: volumes.View(store.State{})}
		for i, mode := range []uint32{syscall.S_IFREG, syscall.S_IFDIR, syscall.S_IFLNK} {
			_, err := m.volume.Create(store.Request{}, store.Place{Dir: store.Root, Name: []string{"file", "dir", "link"}[i]}, store.NewInode{Mode: mode, Target: "file"})
			m.must(err)
		}
		m.must(m.volume.Write(store.Request{}, store.Root+1, 1, []byte("content"), 0))
		memory, err := NewSession()
		m.must(err)
		session, err := openSession(memory)
		m.must(err)
		defer func() { m.must(errors.Join(session.close(), memory.Close())) }()

		header := fuse.InHeader{Opcode: uint32(opcode), NodeId: uint64(ino), Unique: 2}
		clear(in[:blockSize])
		r := &request{in: in, out: out}
		r.begin(&Conn{pool: pool, volume: m.volume, session: session}, copy(in[:maxTransfer], slices.Concat(bytesOf(&header), body)))
		alloctest.Bound(t, len(body), func() { _ = r.perform() })
		if r.replied > len(out) {
			t.Fatalf("the reply has %d bytes", r.replied)
		}
	})
}

func FuzzHelperInput(f *testing.F) {
	f.Add(bytes.Repeat(notification(fuse.NOTIFY_INVAL_INODE, make([]byte, 24)), 2))
	f.Fuzz(func(t *testing.T, input []byte) {
		alloctest.Bound(t, len(input), func() {
			if !bytes.HasPrefix(input, slices.Concat(splitMessages(input)...)) {
				t.Fatal("the messages are not the input's")
			}
		})
	})
}
