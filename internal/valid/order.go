package valid

import (
	"cmp"
	"slices"
	"strings"
)

// Sort puts positions in the order of List: by topic, then partition number.
func Sort[P ~Position](positions []P) {
	slices.SortFunc(positions, func(a, b P) int {
		if byTopic := strings.Compare(Position(a).Topic, Position(b).Topic); byTopic != 0 {
			return byTopic
		}
		return cmp.Compare(Position(a).Partition, Position(b).Partition)
	})
}
