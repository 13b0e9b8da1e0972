package cas

import (
	"errors"
	"io"
	"sync"

	chunkers "github.com/PlakarKorp/go-cdc-chunkers"
	_ "github.com/PlakarKorp/go-cdc-chunkers/chunkers/jc" // Registers the algorithm.
)

// Chunks are small enough that a random read or a one-line edit moves little,
// and large enough that the index stays a thousandth of the data.
const (
	MinChunk    = 32 << 10
	normalChunk = 64 << 10
	maxChunk    = 256 << 10
)

var idleChunkers sync.Pool

// Split cuts a stream where its content says, so that an insertion moves only
// the cuts near it. A chunk is valid only during the call.
func (*Writer) Split(stream io.Reader, visit func(chunk []byte) error) error {
	chunker, ok := idleChunkers.Get().(*chunkers.Chunker)
	if !ok {
		sizes := &chunkers.ChunkerOpts{MinSize: MinChunk, NormalSize: normalChunk, MaxSize: maxChunk}
		var err error
		if chunker, err = chunkers.NewChunkerBuffer("jc-v1.1.0", nil, sizes, make([]byte, 4*maxChunk)); err != nil {
			return err
		}
	}
	chunker.Reset(stream)
	defer func() {
		chunker.Reset(nil)
		idleChunkers.Put(chunker)
	}()
	for {
		chunk, err := chunker.Next()
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(chunk) > 0 {
			if err := visit(chunk); err != nil {
				return err
			}
		}
		if err != nil {
			return nil
		}
	}
}
