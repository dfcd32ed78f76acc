package change

import (
	"context"
	"errors"

	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/stores"
)

// Remove shows what it has removed, also when it then fails.
func (e Editor) Remove(ctx context.Context, stored stores.Contents, keys []part.Key, execute bool, howToExecute string) (err error) {
	if len(keys) == 0 {
		e.Console.Say("There is nothing to remove in %s.", e.Store.Location)
		return nil
	}
	e.warnIfMirror(ctx, part.Topics(keys))
	done := len(keys)
	if execute {
		to := targets{}
		for _, k := range keys {
			to[k] = nil
		}
		err = e.record(ctx, to, func() (err error) {
			done, err = e.deleteAll(ctx, keys)
			return err
		})
	}
	table := output.NewTable("TOPIC", "PARTITION", "OFFSET")
	for _, k := range keys[:done] {
		table.Add(k.Topic, k.Number(), stored.Offset(k))
	}
	switch count := output.Plural(done, "position"); {
	case done == 0:
		return err
	case execute:
		defer e.Console.Say("Removed %s from %s.", count, e.Store.Location)
	default:
		defer e.Console.Say("Dry run: nothing was changed. %s to remove %s from %s.", howToExecute, count, e.Store.Location)
	}
	return errors.Join(err, e.Console.Table(table))
}

// deleteAll returns how many it has removed.
func (e Editor) deleteAll(ctx context.Context, keys []part.Key) (int, error) {
	for i, k := range keys {
		if i%100 == 0 {
			e.Console.Err.Progress("Removing", i, len(keys))
		}
		ctx, cancel := e.Store.Bounded(ctx, 1)
		err := e.Store.Delete(ctx, k.Topic, k.Partition)
		if cancel(); err != nil {
			return i, err
		}
	}
	return len(keys), nil
}
