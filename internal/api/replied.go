package api

import (
	"context"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
)

type repliedKey struct{}

// whenReplied has a handler told, once its reply has left, whether the caller was still there for it.
func whenReplied(ctx context.Context, tell func(heard bool)) {
	*ctx.Value(repliedKey{}).(*func(bool)) = tell
}

func watchReply(ctx huma.Context, next func(huma.Context)) {
	var tell func(heard bool)
	next(huma.WithValue(ctx, repliedKey{}, &tell))
	if _, w := humago.Unwrap(ctx); tell != nil {
		waiting := ctx.Context().Err() == nil
		tell(http.NewResponseController(w).Flush() == nil && waiting)
	}
}
