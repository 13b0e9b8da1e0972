package main

import (
	"context"
	"errors"
)

func (b *bench) importing(context.Context) error { return errors.ErrUnsupported }
