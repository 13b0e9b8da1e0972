package main

import (
	"context"
	"errors"
)

func (b *bench) promoting(context.Context) error { return errors.ErrUnsupported }
