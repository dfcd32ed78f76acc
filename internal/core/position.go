package core

import "slices"

// Position has the fields of offsetstore.Position. E and G are its Epoch and Progress.
type Position[E ~Epoch, G ~Progress] = struct {
	Topic     string
	Partition int32
	Offset    int64
	TopicID   string
	Metadata  string
	Token     int64
	Epoch     E
	Progress  G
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

// Progress has the fields of offsetstore.Progress.
type Progress = struct {
	Offset int64
	Data   string
}

// ProgressAt returns progress if it counts for a position at offset, and otherwise none.
func ProgressAt[G ~Progress](offset int64, progress G) G {
	if g := Progress(progress); g.Offset != offset || g.Data == "" {
		return G{}
	}
	return progress
}

// LastWins returns the batch with only the last entry of each partition.
func LastWins[P ~Position[E, G], E ~Epoch, G ~Progress](batch []P) []P {
	if len(batch) < 2 {
		return batch
	}
	index := make(map[Key]int, len(batch))
	out := make([]P, 0, len(batch))
	for _, p := range batch {
		k := Key{Position[E, G](p).Topic, Position[E, G](p).Partition}
		if i, seen := index[k]; seen {
			out[i] = p
			continue
		}
		index[k] = len(out)
		out = append(out, p)
	}
	return out
}

// Sort puts positions in the order of List: by topic, then partition number.
func Sort[P ~Position[E, G], E ~Epoch, G ~Progress](positions []P) {
	slices.SortFunc(positions, func(a, b P) int {
		return Key{Position[E, G](a).Topic, Position[E, G](a).Partition}.Compare(Key{Position[E, G](b).Topic, Position[E, G](b).Partition})
	})
}
