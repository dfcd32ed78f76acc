//go:build unix

package kafka

import (
	"context"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

// TestThreeBrokersComeAndGo runs alone, since its four JVMs fill two cores. Every
// client reads one topic three times over: by itself, as a group of two, and as a
// group of two with exactly-once delivery. One more reads it in batches, by a pattern
// that Kafka's internal topics match too. All know only broker 0.
func TestThreeBrokersComeAndGo(t *testing.T) {
	const partitions = 6
	cluster := kafkatest.StartCluster(t, 3)
	var readers []*clusterReader
	for _, c := range clients {
		for _, how := range []string{"alone", "group", "exactly once"} {
			s := newScene(t, c, cluster.Broker)
			if len(readers) == 0 {
				cluster.Create(s.topic, partitions)
			}
			readers = append(readers, startClusterReader(s, how))
		}
	}
	readers = append(readers, startClusterReader(newScene(t, clients[0], cluster.Broker), "every topic"))
	topic, group := readers[0].topic, readers[1].group
	pause := produceSteadily(t, cluster.Broker, topic, partitions)
	catchUp := func(after string) {
		defer pause()()
		var ends map[int32]int64
		readers[0].runs[0].until("every leader answers", func() bool {
			ends = cluster.Ends(topic)
			return len(ends) == partitions
		})
		for _, r := range readers {
			r.catchUp(ends, after)
		}
	}
	bringBack := func(id int32) {
		cluster.Start(id)
		cluster.AwaitInSync(3, topic, "__consumer_offsets")
	}

	catchUp("the start")
	for id := range int32(3) {
		cluster.Stop(id)
		bringBack(id)
	}
	catchUp("a rolling restart")

	leader := cluster.Leader(topic, 0)
	cluster.Kill(leader)
	cluster.AwaitInSync(2, topic)
	catchUp("kill -9 of a leader")
	bringBack(leader)

	coordinator := cluster.Coordinator(group)
	cluster.Kill(coordinator)
	cluster.AwaitInSync(2, topic)
	catchUp("kill -9 of the coordinator")
	bringBack(coordinator)

	cluster.Kill(0)
	cluster.AwaitInSync(2, topic)
	catchUp("the loss of the only seed")
	pause()
	for _, r := range readers {
		r.stop()
	}
}

// clusterReader is the runs that together must read the whole topic.
type clusterReader struct {
	*scene
	how  string
	runs []*run
}

func startClusterReader(s *scene, how string) *clusterReader {
	s.group = s.client.name + "-" + how
	s.cfg.Checkpoint.Interval = 200 * time.Millisecond
	r := &clusterReader{scene: s, how: how}
	switch how {
	case "alone":
		r.runs = []*run{s.start(nil)}
	case "every topic":
		s.cfg.Topics, s.cfg.TopicPattern = nil, regexp.MustCompile(".*")
		r.runs = []*run{s.startBatch(nil)}
	case "group":
		s.useGroup()
		r.runs = []*run{s.start(nil), s.start(nil)}
	default:
		s.useGroup()
		r.runs = []*run{s.startTx(nil), s.startTx(nil)}
	}
	return r
}

func (r *clusterReader) catchUp(ends map[int32]int64, after string) {
	what := r.group + " after " + after
	for p, end := range ends {
		r.runs[0].until(what+" has caught up", func() bool { return r.stored(p) == end })
		var got []int64
		switch r.how {
		case "alone", "every topic":
			got = r.runs[0].offsets(p)
		case "group": // a lost session may repeat records
			got = slices.Compact(slices.Sorted(slices.Values(append(r.runs[0].offsets(p), r.runs[1].offsets(p)...))))
		default:
			got = r.results(p)
		}
		require.Equal(r, span(0, end), got, "%s, partition %d", what, p)
	}
}

func (r *clusterReader) stop() {
	for _, run := range r.runs {
		run.stop()
	}
}

// produceSteadily adds a record to each partition every 50 ms, except between pause
// and its resume.
func produceSteadily(t *testing.T, broker *kafkatest.Broker, topic string, partitions int32) (pause func() (resume func())) {
	producer, turn := broker.Client(kgo.RetryBackoffFn(func(int) time.Duration { return 200 * time.Millisecond })), make(chan struct{}, 1)
	ctx := t.Context()
	var task sync.WaitGroup
	task.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ; <-tick {
			select {
			case turn <- struct{}{}:
			case <-ctx.Done():
				return
			}
			var records []*kgo.Record
			for p := range partitions {
				records = append(records, kafkatest.Records(topic, p, 1)...)
			}
			if err := producer.ProduceSync(context.WithoutCancel(ctx), records...).FirstErr(); ctx.Err() == nil {
				assert.NoError(t, err)
			}
			<-turn
		}
	})
	t.Cleanup(func() {
		producer.Close()
		task.Wait()
	})
	return func() func() {
		turn <- struct{}{}
		return func() { <-turn }
	}
}
