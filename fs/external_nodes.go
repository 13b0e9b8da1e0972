package fs

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/loamfs/loam/internal/external"
	"github.com/loamfs/loam/internal/objects"
	"github.com/loamfs/loam/store"
)

// The nodes of an external tree follow its session in the same file, each in whole units:
//
//	nodeHeader key etag padding
//
// A node's id is its position, and is also the cookie that continues a listing after it. So a next
// worker needs nothing else. A place keeps its size for good, and is free unless the kernel may name it.
const (
	nodeUnit     = 64
	maxNodeBytes = 2048
	// maxNodesBytes is as many nodes as a session has slots, with keys of 70 bytes.
	maxNodesBytes = 2 << 30
	// firstNode is above the root's id and the cookies of "." and "..".
	firstNode = 3
)

type nodeHeader struct {
	units, keyLength, etagLength uint16
	_                            uint16
	size, modified               int64
}

const nodeHeaderBytes = 24

type nodeDigest [16]byte

func digestOf(record []byte) nodeDigest {
	sum := sha256.Sum256(record)
	return nodeDigest(sum[:])
}

func encodeNode(entry objects.Item) []byte {
	units := (nodeHeaderBytes + len(entry.Key) + len(entry.ETag) + nodeUnit - 1) / nodeUnit
	record := make([]byte, units*nodeUnit)
	*as[nodeHeader](record) = nodeHeader{units: uint16(units), keyLength: uint16(len(entry.Key)), etagLength: uint16(len(entry.ETag)),
		size: entry.Size, modified: max(0, entry.Modified.Unix())}
	copy(record[nodeHeaderBytes:], entry.Key+entry.ETag)
	return record
}

// decodeNode reads the node that starts a buffer, and returns its bytes too.
func decodeNode(buffer []byte) (entry objects.Item, record []byte, ok bool) {
	if len(buffer) < nodeUnit {
		return entry, nil, false
	}
	header := as[nodeHeader](buffer)
	length, keyEnd := int(header.units)*nodeUnit, nodeHeaderBytes+int(header.keyLength)
	if length > len(buffer) || keyEnd+int(header.etagLength) > length {
		return entry, nil, false
	}
	return objects.Item{Key: string(buffer[nodeHeaderBytes:keyEnd]), ETag: string(buffer[keyEnd:][:header.etagLength]),
		Size: header.size, Modified: time.Unix(header.modified, 0)}, buffer[:length], true
}

// inoOf is the inode number that a key shows. It is the same for all its versions, in every mount.
func inoOf(key string) store.Ino {
	sum := sha256.Sum256([]byte(key))
	return store.Ino(binary.LittleEndian.Uint64(sum[:])>>2 | 1)
}

// nodes gives each directory, and each version of a file, its own node id. So the kernel's cache never holds pages of two versions.
type nodes struct {
	file    *os.File
	session *session

	mu     sync.Mutex
	loaded bool
	end    store.Ino // The id of a node that is appended.
	ids    map[nodeDigest]store.Ino
	free   map[int][]store.Ino // By length.
	// cookies are the nodes that only a listing may still name, by the inode number of their directory, which is open.
	cookies map[store.Ino]map[store.Ino]bool
}

func nodeOffset(id store.Ino) int64 { return sessionBytes + int64(id-firstNode)*nodeUnit }

func (n *nodes) read(id store.Ino) (entry objects.Item, record []byte, err error) {
	if id < firstNode || id > maxNodesBytes/nodeUnit+firstNode {
		return entry, nil, syscall.EINVAL
	}
	buffer := make([]byte, maxNodeBytes)
	length, err := n.file.ReadAt(buffer, nodeOffset(id))
	if err != nil && err != io.EOF {
		return entry, nil, fmt.Errorf("read session memory: %w", err)
	}
	entry, record, ok := decodeNode(buffer[:length])
	if !ok {
		return entry, nil, syscall.EINVAL
	}
	return entry, record, nil
}

// loadLocked finds an earlier worker's nodes. It is put off until they are needed, to keep it out of a takeover's pause.
func (n *nodes) loadLocked() error {
	if n.loaded {
		return nil
	}
	n.ids, n.free, n.cookies = map[nodeDigest]store.Ino{}, map[int][]store.Ino{}, map[store.Ino]map[store.Ino]bool{}
	records := bufio.NewReaderSize(io.NewSectionReader(n.file, sessionBytes, maxNodesBytes+maxNodeBytes), 32*maxNodeBytes)
	for n.end = firstNode; ; {
		buffer, err := records.Peek(maxNodeBytes)
		if err != nil && err != io.EOF {
			return fmt.Errorf("read session memory: %w", err)
		}
		entry, record, ok := decodeNode(buffer)
		if !ok {
			n.loaded = true
			return nil
		}
		// A free place may still hold the record of a node that has another by now.
		if digest := digestOf(record); n.ids[digest] == 0 || n.session.knows(n.end) {
			n.ids[digest] = n.end
		}
		n.retireLocked(n.end, entry, record)
		n.end += store.Ino(len(record) / nodeUnit)
		_, _ = records.Discard(len(record)) // They are in the buffer.
	}
}

// entry returns what a node id or a cookie stands for.
func (n *nodes) entry(id store.Ino) (objects.Item, error) {
	if id == fuse.FUSE_ROOT_ID {
		return objects.Item{}, nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	entry, _, err := n.read(id)
	return entry, err
}

// add returns an entry's id. With remember it counts a reference of the kernel. Without, its directory must be open.
func (n *nodes) add(entry objects.Item, remember bool) (store.Ino, error) {
	record := encodeNode(entry)
	if len(record) > maxNodeBytes {
		return 0, fmt.Errorf("the store gave %q an ETag of %d bytes", entry.Key, len(entry.ETag))
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	id, err := n.placeLocked(record)
	if err != nil {
		return 0, err
	}
	if remember {
		err = n.session.remember(id)
	}
	n.retireLocked(id, entry, record)
	return id, err
}

func (n *nodes) placeLocked(record []byte) (store.Ino, error) {
	if err := n.loadLocked(); err != nil {
		return 0, err
	}
	digest := digestOf(record)
	if id, ok := n.ids[digest]; ok {
		return id, nil
	}
	id, free := n.end, n.free[len(record)]
	if len(free) > 0 {
		id = free[len(free)-1]
	} else if nodeOffset(id) >= sessionBytes+maxNodesBytes {
		return 0, syscall.ENFILE
	}
	if _, err := n.file.WriteAt(record, nodeOffset(id)); err != nil {
		return 0, fmt.Errorf("write session memory: %w", err)
	}
	if len(free) > 0 {
		n.free[len(record)] = free[:len(free)-1]
	} else {
		n.end += store.Ino(len(record) / nodeUnit)
	}
	n.ids[digest] = id
	return id, nil
}

// retireLocked frees a node that the kernel does not know, at once or when its directory is closed.
func (n *nodes) retireLocked(id store.Ino, entry objects.Item, record []byte) {
	if n.session.knows(id) {
		return
	}
	key, _ := external.Split(entry.Key)
	dir := inoOf(key)
	if n.session.isOpen(dir) {
		if n.cookies[dir] == nil {
			n.cookies[dir] = map[store.Ino]bool{}
		}
		n.cookies[dir][id] = true
		return
	}
	if digest := digestOf(record); n.ids[digest] == id {
		delete(n.ids, digest)
	}
	n.free[len(record)] = append(n.free[len(record)], id)
}

func (n *nodes) retireIDLocked(id store.Ino) {
	if entry, record, err := n.read(id); err == nil {
		n.retireLocked(id, entry, record)
	}
}

func (n *nodes) forget(id store.Ino, references uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.session.forget(id, references) && n.loaded {
		n.retireIDLocked(id)
	}
}

// closeDir ends a handle that the session has for a directory's inode number.
func (n *nodes) closeDir(handle uint64, dir store.Ino) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.session.release(handle); n.session.isOpen(dir) {
		return
	}
	cookies := n.cookies[dir]
	delete(n.cookies, dir)
	for id := range cookies {
		n.retireIDLocked(id)
	}
}
