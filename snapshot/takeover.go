package snapshot

// TakingOver says that, until done, the volumes being opened may be asked again
// what an earlier worker has journalled. Done returns once the kernel has been told
// of every rewrite that that worker made.
func (l *Library) TakingOver() (done func()) {
	done = l.store.TakingOver()
	if l.remote == nil {
		return done
	}
	l.remote.takingOver.Store(true)
	told := done
	return func() {
		l.remote.takingOver.Store(false)
		told()
	}
}
