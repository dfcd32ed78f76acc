package consume

import "context"

// Coordinator is a client's side of the consumer group protocol. Membership only
// says which partitions are ours: records always come from [Source.Open], at the
// store's offsets, and Kafka's own committed offsets are never read.
type Coordinator interface {
	// Join is a member of the group until ctx ends, and then leaves it. It rejoins
	// by itself after errors, follows added partitions, and commits nothing. It
	// returns an error only if it cannot start.
	Join(ctx context.Context, group string, topics []string, to Listener) error

	// Confirm asks the coordinator, with a heartbeat of its own, whether this
	// member's generation is still the group's. Only nil means yes.
	Confirm(ctx context.Context) error

	// Mirror commits offsets to Kafka: as the member, if group is the one that was
	// joined, and otherwise as no member. An error of one partition is an error.
	Mirror(ctx context.Context, group string, offsets map[Key]int64) error
}

// Listener is told of changes in membership. Its first three methods are called
// one at a time, and the rebalance must wait until they return.
type Listener interface {
	// Assigned adds partitions.
	Assigned(keys []Key)
	// Revoked finishes the partitions' handlers and commits.
	Revoked(keys []Key)
	// Lost stops the partitions and writes nothing, since they have another owner.
	Lost(keys []Key)
	// Failed reports an error of the group. One that is [Fatal] ends the loop, and
	// others are logged.
	Failed(err error)
}

// Keys flattens the form in which clients give assignments.
func Keys(assignment map[string][]int32) (keys []Key) {
	for topic, partitions := range assignment {
		for _, partition := range partitions {
			keys = append(keys, Key{topic, partition})
		}
	}
	return keys
}
