// Package integration tests the built loam binary through real mounts and real tools.
//
// The tests need root and /dev/fuse; `make test` arranges the rest. LOAM_SOAK=1
// selects the full counts, and LOAM_TEST_BINARY names a binary to test in place
// of a fresh build.
package integration
