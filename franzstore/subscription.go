package franzstore

import (
	"context"
	"regexp"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/topics"
)

// Subscription describes a group whose loop is the program's own, for
// [checkpoint.Checkpointer.Subscribe]. It is for adapters. client asks the questions, and
// must have the isolation level of the loop.
func Subscription(client *kgo.Client, group string, topics ...string) checkpoint.Subscription {
	return subscription(client, group, topics, nil)
}

func subscription(client *kgo.Client, group string, named []string, patterns []*regexp.Regexp) checkpoint.Subscription {
	cluster := clusterOf(client)
	return checkpoint.Subscription{
		Group: group, Patterns: patterns, Committed: cluster.Committed,
		Bounds: func(ctx context.Context, topic string, partition int32) (checkpoint.Bounds, error) {
			return Bounds(client, topic, partition)(ctx)
		},
		Topics: func(ctx context.Context) (_ map[string]checkpoint.Topic, err error) {
			var matching []string
			if len(patterns) > 0 {
				if matching, err = cluster.TopicNames(ctx); err != nil {
					return nil, err
				}
			}
			names := append(slices.DeleteFunc(matching, func(name string) bool {
				return !slices.ContainsFunc(patterns, func(p *regexp.Regexp) bool { return p.MatchString(name) })
			}), named...)
			answer, err := cluster.Topics(ctx, names)
			return topics.WithUnheard(answer, names), err
		},
	}
}

// subscriptionOf reads a Member's subscription from its client's options.
func subscriptionOf(client *kgo.Client) checkpoint.Subscription {
	group, _ := client.OptValue(kgo.ConsumerGroup).(string)
	topics, _ := client.OptValue(kgo.ConsumeTopics).([]string)
	if isRegex, _ := client.OptValue(kgo.ConsumeRegex).(bool); !isRegex {
		return subscription(client, group, topics, nil)
	}
	var patterns []*regexp.Regexp
	for _, pattern := range topics {
		patterns = append(patterns, regexp.MustCompile(pattern)) // as the client has done
	}
	return subscription(client, group, nil, patterns)
}
