package main

import "time"

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// A scale holds every size that the sections use.
type scale struct {
	full bool

	tree, subtree string // directories of the Go distribution
	goPackage     string
	npmPackages   int
	appends       int
	transactions  int
	randomBlocks  int
	largeFile     int64 // written and read in the everyday section
	probeFile     int64 // read block by block with O_DIRECT
	hugeFile      int64

	fewFiles, manyFiles, mostFiles int
	// remoteBytes is the size of a workspace of manyFiles in the bucket.
	remoteBytes int

	turns, syncedAppends int // before a gc
	blobs                int // in the largest store that gc collects

	savesPerRound int // of those that take milliseconds, and so vary much
	roundTrips    int
	forks         int
	generations   int
	idleSandboxes int
	kills         int
	watch         time.Duration // how long a steady state is observed
	patience      time.Duration // the longest wait for a quiet machine
}

var fullScale = scale{
	full: true,
	tree: "src", subtree: "src/cmd/go", goPackage: "encoding/json",
	npmPackages: 600, appends: 50_000, transactions: 1000, randomBlocks: 5000,
	largeFile: 512 * mib, probeFile: 64 * mib, hugeFile: 20 * gib,
	fewFiles: 1000, manyFiles: 100_000, mostFiles: 1_000_000, remoteBytes: gib,
	turns: 1000, syncedAppends: 10_000, blobs: 10_000_000,
	savesPerRound: 15, roundTrips: 20_000, forks: 1000, generations: 1000, idleSandboxes: 200, kills: 200,
	watch: 5 * time.Second, patience: 30 * time.Second,
}

var smallScale = scale{
	tree: "src/encoding", subtree: "src/encoding/xml", goPackage: "unicode/utf8",
	npmPackages: 4, appends: 500, transactions: 20, randomBlocks: 200,
	largeFile: 8 * mib, probeFile: 2 * mib, hugeFile: 32 * mib,
	fewFiles: 100, manyFiles: 500, mostFiles: 2000, remoteBytes: 5 * mib,
	turns: 50, syncedAppends: 500, blobs: 100_000,
	savesPerRound: 3, roundTrips: 1000, forks: 10, generations: 5, idleSandboxes: 4, kills: 10,
	watch: 300 * time.Millisecond,
}
