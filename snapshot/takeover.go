package snapshot

// TakingOver says that, until done, the volumes being opened may be asked again
// what an earlier worker has journalled. Done returns once the kernel has been told
// of every rewrite that that worker made.
func (l *Library) TakingOver() (done func()) { return l.store.TakingOver() }
