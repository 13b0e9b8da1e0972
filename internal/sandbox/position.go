package sandbox

func (st *state) transcriptPosition() (int64, error) { return 0, nil }
