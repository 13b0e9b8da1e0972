package records

// Name returns the name of the log's file.
func (l *Log) Name() string { return l.name }
