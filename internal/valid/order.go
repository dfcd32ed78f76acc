package valid

import (
	"cmp"
	"slices"
	"strings"
)

// Sort puts positions in the order of List: by topic, then partition number.
func Sort[P ~Position[E], E any](positions []P) {
	slices.SortFunc(positions, func(a, b P) int {
		if byTopic := strings.Compare(Position[E](a).Topic, Position[E](b).Topic); byTopic != 0 {
			return byTopic
		}
		return cmp.Compare(Position[E](a).Partition, Position[E](b).Partition)
	})
}
