package main

import (
	"context"
	"errors"
)

func (b *bench) history(context.Context) error { return errors.ErrUnsupported }
