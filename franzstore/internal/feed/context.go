package feed

import (
	"cmp"
	"context"

	"github.com/twmb/franz-go/pkg/kgo"
)

// stamp is the Context of a fetched record.
type stamp struct {
	context.Context // what the client's hooks had put there, or the background
	isBare          bool
	highWatermark   int64
}

type stampKey struct{}

func newStamp(fromHooks context.Context, highWatermark int64) *stamp {
	return &stamp{cmp.Or(fromHooks, context.Background()), fromHooks == nil, highWatermark}
}

func (s *stamp) Value(key any) any {
	if key == (stampKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// HighWatermark returns that of the record's partition as of its fetch, or -1.
func HighWatermark(r *kgo.Record) int64 {
	if r != nil && r.Context != nil {
		if s, ok := r.Context.Value(stampKey{}).(*stamp); ok {
			return s.highWatermark
		}
	}
	return -1
}

// WithValuesOf returns a context that ends with ctx, and has the values of the record's before
// those of ctx, such as the span that a hook has begun.
func WithValuesOf(ctx context.Context, r *kgo.Record) context.Context {
	if s, ok := r.Context.(*stamp); ok && s.isBare || r.Context == nil {
		return ctx
	}
	return Overlay(ctx, r.Context)
}

// Overlay returns ctx with the values of top before its own.
func Overlay(ctx, top context.Context) context.Context {
	return overlay{ctx, context.WithoutCancel(top)}
}

type overlay struct {
	context.Context
	top context.Context
}

func (o overlay) Value(key any) any {
	if value := o.top.Value(key); value != nil {
		return value
	}
	return o.Context.Value(key)
}
