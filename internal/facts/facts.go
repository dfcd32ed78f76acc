// Package facts keeps what a store must remember beside its positions: its Kafka group,
// which partitions it has held or mirrored, and what its first start saw.
//
// The facts are the union of the pages, each of which is written once under a name of
// its own, so writers need no lock. docs/starting.md has the format.
package facts

import (
	"maps"
	"regexp"
	"slices"

	"github.com/offsetstore/offsetstore/internal/core"
)

// Mark says that the store has held a partition's position or, with Mirror, that Kafka
// has acknowledged our commit of it to that group.
type Mark struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	Mirror    string `json:"mirror,omitempty"`
}

// Topic is a topic as a start saw it. The zero Topic did not exist.
type Topic struct {
	ID         string `json:"id,omitempty"`
	Partitions int32  `json:"partitions"` // negative if the brokers could not tell
}

// Start is what a consumer saw when it started.
type Start struct {
	Topics   map[string]Topic `json:"topics"`
	Patterns []*regexp.Regexp `json:"patterns,omitempty"` // a topic that matches and is not in Topics did not exist
}

func (s Start) saw(topic string) (_ Topic, looked bool) {
	if t, listed := s.Topics[topic]; listed {
		return t, t.Partitions >= 0
	}
	return Topic{}, slices.ContainsFunc(s.Patterns, func(p *regexp.Regexp) bool { return p.MatchString(topic) })
}

// Starts needs no order: partitions are only ever added and a topic's ID never returns, so
// what is new to any start is new to the earliest.
type Starts []Start

// with leaves out the copies that merging makes.
func (starts Starts) with(more Starts) Starts {
	for _, other := range more {
		if !slices.ContainsFunc(starts, func(s Start) bool {
			return maps.Equal(s.Topics, other.Topics) && slices.EqualFunc(s.Patterns, other.Patterns, isSame)
		}) {
			starts = append(starts, other)
		}
	}
	return starts
}

func isSame(a, b *regexp.Regexp) bool { return a.String() == b.String() }

// Know reports whether a start has looked for the topic.
func (starts Starts) Know(topic string) bool {
	return slices.ContainsFunc(starts, func(s Start) bool {
		_, looked := s.saw(topic)
		return looked
	})
}

// Cover reports whether another start would add nothing.
func (starts Starts) Cover(other Start) bool {
	for _, pattern := range other.Patterns {
		same := func(p *regexp.Regexp) bool { return isSame(p, pattern) }
		if !slices.ContainsFunc(starts, func(s Start) bool { return slices.ContainsFunc(s.Patterns, same) }) {
			return false
		}
	}
	return !slices.ContainsFunc(slices.Collect(maps.Keys(other.Topics)), func(topic string) bool {
		return other.Topics[topic].Partitions >= 0 && !starts.Know(topic)
	})
}

// IsNew reports whether a partition, of the topic that now has that ID, came after a start.
func (starts Starts) IsNew(key core.Key, topicID string) bool {
	return slices.ContainsFunc(starts, func(s Start) bool {
		then, looked := s.saw(key.Topic)
		return looked && (key.Partition >= then.Partitions || then.ID != "" && topicID != "" && then.ID != topicID)
	})
}
