package valid

import "github.com/offsetstore/offsetstore/internal/core"

// Batch checks every position and joins the failures, each passed through wrap.
func Batch[P ~core.Position[E, G], E ~core.Epoch, G ~core.Progress](batch []P, wrap func(P, error) error) error {
	var errs []error
	for i := range batch {
		p := core.Position[E, G](batch[i])
		var err error
		// Batches mostly repeat one topic, which is the costly part to check.
		if i == 0 || p.Partition < 0 || errs != nil || p.Topic != core.Position[E, G](batch[i-1]).Topic {
			err = Key(p.Topic, p.Partition)
		}
		if err == nil {
			err = Value(p.Offset, p.TopicID, p.Metadata)
		}
		if data := core.Progress(p.Progress).Data; err == nil && data != "" {
			err = Progress(data)
		}
		if err != nil {
			errs = append(errs, wrap(batch[i], err))
		}
	}
	return core.Join(errs)
}
