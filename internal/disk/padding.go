package disk

const (
	smallSync     = 256 << 10
	padAfterSyncs = 4
)

var zeros [1 << 20]byte

// Padding is zeros written ahead of a file that is appended to and synced in
// small steps. A sync of overwritten bytes has no file size to commit, and is
// several times faster. It is best effort, and readers take it for a torn tail.
type Padding struct {
	smallSyncs int
	end        int64
}

// Extend comes before a sync of the bytes from synced up to end. Nobody may append meanwhile.
func (p *Padding) Extend(file *File, synced, end int64) {
	step := end - synced
	if step > smallSync {
		return
	}
	if p.smallSyncs++; p.smallSyncs >= padAfterSyncs && p.end < end+step {
		written, _ := file.WriteAt(zeros[:min(int64(len(zeros)), 4*end)], end)
		p.end = end + int64(written)
	}
}

// Trim cuts off the zeros after end.
func (p *Padding) Trim(file *File, end int64) {
	if p.end > end {
		p.end, _ = 0, file.Truncate(end)
	}
}
