package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/clientconfig"
)

// broker is a connection to a Kafka cluster.
type broker struct {
	servers string
	opts    []kgo.Opt
	client  *kgo.Client
	admin   *kadm.Client
	timeout time.Duration
}

// brokerFor returns the cluster that goes with a store, or nil if none is named.
func (a *app) brokerFor(ctx context.Context, l location) (*broker, error) {
	switch {
	case a.servers != "":
		return a.dial(ctx, a.servers)
	case l.kind == kafkaKind:
		return a.dial(ctx, l.address)
	}
	return nil, nil
}

// needBroker is the usage error for a job that cannot do without one.
func (a *app) needBroker(l location, job string) error {
	if a.servers == "" && l.kind != kafkaKind {
		return usagef("%s needs --bootstrap-server", job)
	}
	return nil
}

func (a *app) dial(ctx context.Context, servers string) (*broker, error) {
	if b := a.brokers[servers]; b != nil {
		return b, nil
	}
	b := &broker{servers: servers, timeout: a.timeout}
	if a.commandConfig != "" {
		opts, notes, err := clientconfig.Load(a.commandConfig)
		if err != nil {
			return nil, err
		}
		for _, note := range notes {
			a.say("warning: %s", note)
		}
		b.opts = opts
	}
	seeds := strings.FieldsFunc(servers, func(r rune) bool { return r == ',' || r == ' ' })
	if len(seeds) == 0 || strings.Contains(servers, "@") {
		return nil, usagef("brokers are given as HOST:PORT[,...], and a login in --command-config")
	}
	b.opts = append(b.opts, kgo.SeedBrokers(seeds...))
	var err error
	// kadm answers from the client's metadata, which must not hide a recreated topic.
	b.client, err = kgo.NewClient(append(slices.Clip(b.opts), kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryTimeout(a.timeout))...)
	if err != nil {
		return nil, usagef("brokers %s: %w", servers, err)
	}
	a.cleanup = append(a.cleanup, b.client.Close)
	b.admin = kadm.NewClient(b.client)

	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	if err := b.client.Ping(ctx); err != nil {
		return nil, fmt.Errorf("cannot reach Kafka at %s: %w%s", servers, err, a.loginHint(err))
	}
	a.brokers[servers] = b
	return b, nil
}

// loginHint explains a hang-up, which is all that a broker may say to a client
// whose security settings are wrong.
func (a *app) loginHint(err error) string {
	switch {
	case !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET):
		return ""
	case a.commandConfig == "":
		return "\nThe broker closed the connection. If it wants TLS or SASL, give --command-config."
	}
	return "\nThe broker closed the connection. Check security.protocol and the SASL login in " + a.commandConfig + "."
}

// bounds is a partition's log as the broker has it.
type bounds struct {
	start, end  int64
	topicID     string
	leaderEpoch int32
	epochEnds   map[int32]int64 // where earlier epochs end, of those that findCuts has asked about
}

// logs has the partitions that exist.
type logs map[key]bounds

func topicsOf(keys []key) []string {
	topics := make([]string, len(keys))
	for i, k := range keys {
		topics[i] = k.topic
	}
	slices.Sort(topics)
	return slices.Compact(topics)
}

// logs describes every partition of the topics. One is left out only if the
// broker says that it does not exist; any other doubt is an error.
func (b *broker) logs(ctx context.Context, topics []string) (logs, error) {
	found := logs{}
	topics = slices.Compact(slices.Sorted(slices.Values(topics)))
	if len(topics) == 0 {
		return found, nil // to Kafka, no topics means all
	}
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	metadata, err := b.admin.Metadata(ctx, topics...)
	if err != nil {
		return nil, fmt.Errorf("ask Kafka at %s for topics: %w", b.servers, err)
	}
	var existing []string
	for _, name := range topics {
		switch topic, answered := metadata.Topics[name]; {
		case errors.Is(topic.Err, kerr.UnknownTopicOrPartition):
		case topic.Err != nil || !answered:
			return nil, fmt.Errorf("topic %s: %w", name, cmp.Or(topic.Err, errNoAnswer))
		default:
			existing = append(existing, name)
		}
	}
	if len(existing) == 0 {
		return found, nil
	}
	starts, startErr := b.admin.ListStartOffsets(ctx, existing...)
	ends, endErr := b.admin.ListEndOffsets(ctx, existing...)
	if err := cmp.Or(startErr, endErr); err != nil {
		return nil, fmt.Errorf("ask Kafka at %s for offsets: %w", b.servers, err)
	}
	for _, name := range existing {
		for partition, detail := range metadata.Topics[name].Partitions {
			k := key{name, partition}
			start, startErr := lookUp(starts, k)
			end, endErr := lookUp(ends, k)
			if err := cmp.Or(startErr, endErr); err != nil {
				return nil, err
			}
			found[k] = bounds{start, end, checkpoint.FormatTopicID(metadata.Topics[name].ID), detail.LeaderEpoch, map[int32]int64{}}
		}
	}
	return found, nil
}

// findCuts asks the leaders what status and cut need to know about these positions.
func (b *broker) findCuts(ctx context.Context, l logs, positions map[key]offsetstore.Position) error {
	var asked kadm.OffsetForLeaderEpochRequest
	for k, p := range positions {
		// Only a later leader can have cut the log.
		if p.Epoch != (offsetstore.Epoch{}) && p.Epoch.Number < l[k].leaderEpoch && l.status(p) != statusRecreated {
			asked.Add(k.topic, k.partition, p.Epoch.Number)
		}
	}
	if len(asked) == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	answers, err := b.admin.OffsetForLeaderEpoch(ctx, asked)
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return nil // before Kafka 2.3 only brokers may ask, and a consumer does not check either
	}
	if err != nil {
		return fmt.Errorf("ask Kafka at %s for leader epochs: %w", b.servers, err)
	}
	for topic, epochs := range asked {
		for partition, epoch := range epochs {
			k := key{topic, partition}
			answer, found := answers[topic][partition]
			if answer.Err != nil || !found {
				return fmt.Errorf("leader epochs of %s: %w", k, cmp.Or(answer.Err, errNoAnswer))
			}
			if answer.EndOffset >= 0 {
				l[k].epochEnds[epoch] = answer.EndOffset
			}
		}
	}
	return nil
}

// cut returns the offset below p from which the log's records were replaced, if they were.
func (l logs) cut(p offsetstore.Position) (at int64, isCut bool) {
	at, known := l[keyOf(p)].epochEnds[p.Epoch.Number]
	return at, known && p.Epoch != (offsetstore.Epoch{}) && at < p.Offset
}

var errNoAnswer = errors.New("the broker's answer leaves it out")

func lookUp(offsets kadm.ListedOffsets, k key) (int64, error) {
	listed, found := offsets.Lookup(k.topic, k.partition)
	if listed.Err != nil || !found || listed.Offset < 0 {
		return 0, fmt.Errorf("offsets of %s: %w", k, cmp.Or(listed.Err, errNoAnswer))
	}
	return listed.Offset, nil
}

// offsetsAt finds each partition's first record at or after t, or else its end.
func (b *broker) offsetsAt(ctx context.Context, t time.Time, topics []string) (kadm.ListedOffsets, error) {
	ctx, cancel := context.WithTimeout(ctx, b.timeout)
	defer cancel()
	// Negative times mean other things to Kafka.
	return b.admin.ListOffsetsAfterMilli(ctx, max(0, t.UnixMilli()), topics...)
}

const (
	statusOK         = "ok"
	statusOutOfRange = "out-of-range"
	statusRecreated  = "recreated"
	statusGone       = "gone"
	statusCorrupt    = "corrupt"
)

// status says whether a consumer could resume from p.
func (l logs) status(p offsetstore.Position) string {
	_, isCut := l.cut(p)
	switch log, exists := l[keyOf(p)]; {
	case !exists:
		return statusGone
	case isOtherTopic(p.TopicID, log.topicID):
		return statusRecreated
	case p.Offset < log.start || p.Offset > log.end || isCut:
		return statusOutOfRange
	}
	return statusOK
}

// partitions returns those of a topic, in order.
func (l logs) partitions(topic string) (keys []key) {
	for k := (key{topic, 0}); ; k.partition++ {
		if _, exists := l[k]; !exists {
			return keys
		}
		keys = append(keys, k)
	}
}

// isOtherTopic reports whether both topic IDs are known, and differ in more than their spelling.
func isOtherTopic(a, b string) bool {
	a, b = checkpoint.CanonicalTopicID(a), checkpoint.CanonicalTopicID(b)
	return a != "" && b != "" && a != b
}
