package consume

import (
	"cmp"
	"maps"
	"sync"
)

// GatherRanges implements [Cluster.Ranges] on list, which sends one ListOffsets
// request. The requests run side by side, so that one leader that is down cannot
// use up the time of the others.
func GatherRanges(byLeader map[string][]int32, list func(leader string, partitions []int32, timestamp int64) (map[int32]int64, error)) (map[int32]Range, error) {
	const earliest, latest = -2, -1
	found := map[int64]map[int32]int64{earliest: {}, latest: {}}
	var failure error
	var mu sync.Mutex
	var wg sync.WaitGroup
	for leader, partitions := range byLeader {
		for timestamp, into := range found {
			wg.Go(func() {
				offsets, err := list(leader, partitions, timestamp)
				mu.Lock()
				defer mu.Unlock()
				maps.Copy(into, offsets)
				failure = cmp.Or(failure, err)
			})
		}
	}
	wg.Wait()

	ranges := map[int32]Range{}
	for partition, start := range found[earliest] {
		if end, ok := found[latest][partition]; ok {
			ranges[partition] = Range{start, end}
		}
	}
	return ranges, failure
}
