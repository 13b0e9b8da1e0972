package fs

import "syscall"

// The opcodes that are named outside the table.
const (
	opForget      = 2
	opRead        = 15
	opFsync       = 20
	opReadDir     = 28
	opFsyncDir    = 30
	opInterrupt   = 36
	opBatchForget = 42
	opReadDirPlus = 44
)

type operation struct {
	handle  func(*request) error
	changes bool
}

// operations is indexed by opcode. The rest get ENOSYS, which the kernel
// remembers: so it never asks again about FLUSH, OPENDIR, POLL or STATX.
var operations = [...]operation{
	1:             {handle: (*request).lookup},
	opForget:      {handle: (*request).forget},
	3:             {handle: (*request).getAttr},
	4:             {handle: (*request).setAttr, changes: true},
	5:             {handle: (*request).readlink},
	6:             {handle: (*request).symlink, changes: true},
	8:             {handle: (*request).mknod, changes: true},
	9:             {handle: (*request).mkdir, changes: true},
	10:            {handle: (*request).unlink, changes: true},
	11:            {handle: (*request).rmdir, changes: true},
	12:            {handle: (*request).rename, changes: true},
	13:            {handle: (*request).link, changes: true},
	14:            {handle: (*request).open},
	opRead:        {handle: (*request).read},
	16:            {handle: (*request).writeData, changes: true},
	17:            {handle: (*request).statfs},
	18:            {handle: (*request).release},
	opFsync:       {handle: (*request).fsync},
	21:            {handle: (*request).setXattr, changes: true},
	22:            {handle: (*request).getXattr},
	23:            {handle: (*request).listXattr},
	24:            {handle: (*request).removeXattr, changes: true},
	26:            {handle: (*request).initialize},
	opReadDir:     {handle: (*request).readDir},
	opFsyncDir:    {handle: (*request).fsync},
	35:            {handle: (*request).create, changes: true},
	opInterrupt:   {handle: (*request).interrupt},
	39:            {handle: (*request).ioctl},
	opBatchForget: {handle: (*request).batchForget},
	43:            {handle: (*request).fallocate, changes: true},
	opReadDirPlus: {handle: (*request).readDirPlus},
	45:            {handle: (*request).renameWithFlags, changes: true},
	46:            {handle: (*request).seek},
	47:            {handle: (*request).copyRange, changes: true},
	50:            {handle: (*request).fsync}, // SYNCFS
	51:            {handle: (*request).createUnnamed, changes: true},
}

// interrupt is ignored, as a disk ignores signals. Go programs send themselves signals all the time.
func (r *request) interrupt() error { return errNoReply }

func (r *request) ioctl() error { return syscall.ENOTTY }
