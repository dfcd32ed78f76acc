package valid

// Position has the fields of offsetstore.Position, which this package cannot
// import. E is offsetstore.Epoch.
type Position[E any] = struct {
	Topic     string
	Partition int32
	Offset    int64
	TopicID   string
	Metadata  string
	Token     int64
	Epoch     E
}

// Batch checks every position and joins the failures, each passed through wrap.
func Batch[P ~Position[E], E any](batch []P, wrap func(P, error) error) error {
	var errs []error
	for i := range batch {
		p := Position[E](batch[i])
		var err error
		// Batches mostly repeat one topic, which is the costly part to check.
		if i == 0 || p.Partition < 0 || errs != nil || p.Topic != Position[E](batch[i-1]).Topic {
			err = Key(p.Topic, p.Partition)
		}
		if err == nil {
			err = Value(p.Offset, p.TopicID, p.Metadata)
		}
		if err != nil {
			errs = append(errs, wrap(batch[i], err))
		}
	}
	return Join(errs)
}

// LastWins returns the batch with only the last entry of each partition.
func LastWins[P ~Position[E], E any](batch []P) []P {
	if len(batch) < 2 {
		return batch
	}
	type key struct {
		topic     string
		partition int32
	}
	index := make(map[key]int, len(batch))
	out := make([]P, 0, len(batch))
	for _, p := range batch {
		k := key{Position[E](p).Topic, Position[E](p).Partition}
		if i, seen := index[k]; seen {
			out[i] = p
			continue
		}
		index[k] = len(out)
		out = append(out, p)
	}
	return out
}

// Epoch has the fields of offsetstore.Epoch.
type Epoch = struct {
	Number int32
	Offset int64
}

// EpochAt returns epoch if it counts for a position at offset, and otherwise none.
func EpochAt[E ~Epoch](offset int64, epoch E) E {
	if e := Epoch(epoch); e.Offset != offset || offset <= 0 || e.Number < 0 {
		return E{}
	}
	return epoch
}
