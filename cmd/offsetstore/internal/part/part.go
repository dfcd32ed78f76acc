// Package part names partitions, and selections of them.
package part

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Key is a partition of a topic.
type Key struct {
	Topic     string
	Partition int32
}

// Of returns the partition of a position.
func Of(p offsetstore.Position) Key { return Key{p.Topic, p.Partition} }

// In returns a partition of a topic.
func In(topic string, partition int32) Key { return Key{topic, partition} }

func (k Key) String() string { return fmt.Sprintf("%s:%d", k.Topic, k.Partition) }

// Number returns the partition as text.
func (k Key) Number() string { return strconv.Itoa(int(k.Partition)) }

// Sorted puts keys in order and drops repeats, in place.
func Sorted(keys []Key) []Key {
	slices.SortFunc(keys, func(a, b Key) int {
		return cmp.Or(strings.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return slices.Compact(keys)
}

// Keys returns a map's keys in order.
func Keys[V any](m map[Key]V) []Key { return Sorted(slices.Collect(maps.Keys(m))) }

// Topics returns each topic once, in order.
func Topics(keys []Key) []string {
	topics := make([]string, len(keys))
	for i, k := range keys {
		topics[i] = k.Topic
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// CheckTopic fails if no store could hold that name.
func CheckTopic(topic string) error { return offsetstore.Position{Topic: topic}.Validate() }

// Parse reads a key as it is typed.
func Parse(topic, partition string) (Key, error) {
	if err := CheckTopic(topic); err != nil {
		return Key{}, fmt.Errorf("topic %q: %w", topic, err)
	}
	n, err := strconv.ParseUint(strings.TrimSpace(partition), 10, 31)
	if err != nil {
		return Key{}, fmt.Errorf("partition %q is not a number from 0 to 2147483647", partition)
	}
	return Key{topic, int32(n)}, nil
}

// Scope is the value of --topic. A topic with no partitions stands for all of them, and
// an empty Scope for all topics.
type Scope map[string][]int32

// Set adds TOPIC or TOPIC:P,P.
func (s Scope) Set(value string) error {
	topic, list, narrowed := strings.Cut(value, ":")
	if !narrowed {
		s[topic] = nil
		return CheckTopic(topic)
	}
	for text := range strings.SplitSeq(list, ",") {
		k, err := Parse(topic, text)
		if err != nil {
			return err
		}
		if before, given := s[topic]; !given || before != nil {
			s[topic] = append(before, k.Partition)
		}
	}
	return nil
}

func (s Scope) String() string { return "" }

// Type names the value in a command's help.
func (s Scope) Type() string { return "TOPIC[:P,...]" }

// Has reports whether k is selected.
func (s Scope) Has(k Key) bool {
	partitions, named := s[k.Topic]
	return len(s) == 0 || named && (partitions == nil || slices.Contains(partitions, k.Partition))
}

// Topics returns the topics that are named, in order.
func (s Scope) Topics() []string { return slices.Sorted(maps.Keys(s)) }

// Named returns the partitions that are named by number.
func (s Scope) Named() (keys []Key) {
	for topic, partitions := range s {
		for _, partition := range partitions {
			keys = append(keys, Key{topic, partition})
		}
	}
	return Sorted(keys)
}

// Unmatched has a line for each topic that selects none of keys, which is often a typo.
func (s Scope) Unmatched(keys []Key, where string) (lines []string) {
	matched := Topics(keys)
	for _, topic := range s.Topics() {
		if !slices.Contains(matched, topic) {
			lines = append(lines, fmt.Sprintf("--topic %s matches no position in %s", topic, where))
		}
	}
	return lines
}

// NextUnfinished returns the first offset from this one on that none of the ranges has.
func NextUnfinished(finished []checkpoint.Range, offset int64) int64 {
	if i := slices.IndexFunc(finished, func(r checkpoint.Range) bool { return r.First <= offset && offset < r.Next }); i >= 0 {
		return finished[i].Next
	}
	return offset
}
