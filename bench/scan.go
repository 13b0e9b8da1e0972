package main

import (
	"context"
	"errors"
)

func (b *bench) scanning(context.Context) error { return errors.ErrUnsupported }
