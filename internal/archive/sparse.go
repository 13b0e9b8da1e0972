package archive

import (
	"archive/tar"
	"bytes"
	"io"
	"strconv"
	"strings"
)

// Where things are in a header block.
const (
	sizeField     = 124
	checksumField = 148
	typeField     = 156
	magicField    = 257
	// GNU's old format has pairs of numbers in the header, and more in the blocks after it.
	oldMapField, oldMapPairs, oldMapBlockPairs = 386, 4, 21
	numberBytes                                = 12
)

// maxExtents keeps a map below the 1 MiB that archive/tar reads.
const maxExtents = 32 << 10

var zeros [2 * blockSize]byte

// dataOf returns the extents of a regular file, given the blocks that archive/tar accepted as its header.
func dataOf(h *tar.Header, blocks []byte) ([]Extent, error) {
	for len(blocks) >= blockSize && bytes.IndexByte([]byte{tar.TypeXHeader, tar.TypeGNULongName, tar.TypeGNULongLink}, blocks[typeField]) >= 0 {
		size := number(blocks[sizeField:])
		if size < 0 || size > int64(len(blocks)) {
			return nil, tar.ErrHeader
		}
		blocks = blocks[min(int64(len(blocks)), blockSize+size+pad(size)):]
	}
	if len(blocks) < blockSize {
		return nil, tar.ErrHeader
	}
	stored, rest := number(blocks[sizeField:]), blocks[blockSize:]
	if size := h.PAXRecords["size"]; size != "" {
		stored = decimals([]string{size})[0]
	}
	var numbers []int64
	switch list := h.PAXRecords["GNU.sparse.map"]; {
	case h.Typeflag == tar.TypeGNUSparse:
		numbers = appendOldMap(nil, blocks[oldMapField:], oldMapPairs)
		for ; len(rest) >= blockSize; rest = rest[blockSize:] {
			numbers = appendOldMap(numbers, rest, oldMapBlockPairs)
		}
	case len(rest) > 0: // Version 1.0: a count and then the pairs, a number a line, ahead of the content.
		lines := strings.Split(string(rest), "\n")
		numbers, stored = decimals(lines[1:len(lines)-1]), stored-int64(len(rest))
	case list != "":
		numbers = decimals(strings.Split(list, ","))
	default:
		numbers = []int64{0, stored}
	}
	return checkedExtents(numbers, h.Size, stored)
}

func checkedExtents(numbers []int64, size, stored int64) (data []Extent, err error) {
	for end := int64(0); len(numbers) >= 2; numbers = numbers[2:] {
		x := Extent{numbers[0], numbers[1]}
		if x.Offset < end || x.Length < 0 || x.Length > size-x.Offset {
			return nil, tar.ErrHeader
		}
		if end = x.End(); x.Length > 0 {
			data = append(data, x)
		}
	}
	if total(data) != stored {
		return nil, tar.ErrHeader
	}
	return data, nil
}

func appendOldMap(numbers []int64, field []byte, pairs int) []int64 {
	for ; pairs > 0 && field[0] != 0; pairs, field = pairs-1, field[2*numberBytes:] {
		numbers = append(numbers, number(field), number(field[numberBytes:]))
	}
	return numbers
}

// number reads a field that is octal or, with its first bit set, binary. What is neither is -1.
func number(field []byte) (n int64) {
	if field[0]&0x80 != 0 {
		for _, b := range field[numberBytes-8 : numberBytes] {
			n = n<<8 | int64(b)
		}
		return n
	}
	digits, _, _ := strings.Cut(strings.Trim(string(field[:numberBytes]), " \x00"), "\x00")
	n, err := strconv.ParseInt("0"+digits, 8, 64)
	if err != nil {
		return -1
	}
	return n
}

// decimals gives -1 for what is no number.
func decimals(texts []string) []int64 {
	numbers := make([]int64, len(texts))
	for i, text := range texts {
		var err error
		if numbers[i], err = strconv.ParseInt(text, 10, 64); err != nil {
			numbers[i] = -1
		}
	}
	return numbers
}

// regions widens extents to whole blocks, which GNU tar needs, and further until they are few enough.
func regions(data []Extent, size int64) []Extent {
	for unit := int64(blockSize); ; unit *= 2 {
		var wide []Extent
		for _, x := range data {
			start, end := x.Offset&^(unit-1), min(size, (x.End()+unit-1)&^(unit-1))
			if last := len(wide) - 1; last >= 0 && start <= wide[last].End() {
				start, wide = wide[last].Offset, wide[:last]
			}
			wide = append(wide, Extent{start, end - start})
		}
		if len(wide) <= maxExtents {
			return wide
		}
	}
}

// mapOf encodes regions in GNU's version 1.0. The empty one at the end gives the file its size.
func mapOf(regions []Extent, size int64) []byte {
	out := append(strconv.AppendInt(nil, int64(len(regions)+1), 10), '\n')
	for _, x := range append(regions[:len(regions):len(regions)], Extent{size, 0}) {
		out = append(strconv.AppendInt(out, x.Offset, 10), '\n')
		out = append(strconv.AppendInt(out, x.Length, 10), '\n')
	}
	return append(out, zeros[:pad(int64(len(out)))]...)
}

// widened returns an entry's content with the zeros that its regions add.
func widened(e *Entry, regions []Extent) io.Reader {
	var parts []io.Reader
	nothing := readFunc(func(p []byte) (int, error) { clear(p); return len(p), nil })
	data := e.Data
	for _, region := range regions {
		at := region.Offset
		for ; len(data) > 0 && data[0].End() <= region.End(); data = data[1:] {
			parts = append(parts, io.LimitReader(nothing, data[0].Offset-at), io.LimitReader(e.Content, data[0].Length))
			at = data[0].End()
		}
		parts = append(parts, io.LimitReader(nothing, region.End()-at))
	}
	return io.MultiReader(parts...)
}
