package artifact

import "context"

func (c *candidate) checkSecrets(context.Context) error { return nil }
