package kafka

import (
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kgo"
)

const noEffectWarning = `level=WARN msg="offsetstore: these options in Client have no effect"`

var directAndInAGroup = map[string]bool{"direct": false, "in a group": true}

// logOfAWholeRead reads a new topic from its beginning.
func logOfAWholeRead(s *scene, inGroup bool) string {
	s.seed(1, 3)
	if inGroup {
		s.cfg.Group, s.cfg.SingleMember = s.group, true
	}
	r := s.start(nil)
	r.untilStored(3)
	r.stop()
	assert.Equal(s, span(0, 3), r.offsets(0))
	return s.log.String()
}

func TestOptionsWithNoEffectGetOneWarning(t *testing.T) {
	eachCase(t, directAndInAGroup, func(s *scene, inGroup bool) {
		end := kgo.NewOffset().AtEnd()
		s.cfg.franz = []kgo.Opt{
			kgo.WithContext(s.Context()), kgo.ConsumeStartOffset(end), kgo.ConsumeResetOffset(end), kgo.ConsumeResetOffset(end), kgo.KeepControlRecords(),
		}
		s.cfg.sarama = func(c *sarama.Config) {
			c.Metadata.Full, c.RackID, c.Consumer.Fetch.Max, c.Consumer.Group.Rebalance.Retry.Max = false, "a", 1, 9
			c.Consumer.Offsets.Initial, c.Consumer.Offsets.AutoCommit.Enable = sarama.OffsetOldest, false
			c.Consumer.Retry.BackoffFunc = func(int) time.Duration { return 0 }
		}
		s.cfg.kafkago = func(c *kafkago.ReaderConfig) {
			c.QueueCapacity, c.ReadLagInterval, c.RetentionTime, c.MaxAttempts = 1, -1, time.Hour, 9
			c.WatchPartitionChanges, c.OffsetOutOfRangeError = true, true
		}
		want := map[string]string{
			"franz-go": "kgo.ConsumeResetOffset, kgo.ConsumeStartOffset, kgo.KeepControlRecords",
			"sarama": "Metadata.Full, Consumer.Offsets.AutoCommit.Enable, Consumer.Offsets.Initial, Consumer.Retry.BackoffFunc, " +
				"Consumer.Group.Rebalance.Retry.Max, Consumer.Fetch.Max, RackID",
			"kafka-go": "MaxAttempts, OffsetOutOfRangeError, QueueCapacity, ReadLagInterval, RetentionTime, WatchPartitionChanges",
		}[s.client.name]
		log := logOfAWholeRead(s, inGroup)
		assert.Contains(s, log, noEffectWarning+` options="`+want+`"`)
		assert.Equal(s, 1, strings.Count(log, noEffectWarning))
	})
}

func TestOptionsWithAnEffectGetNoWarning(t *testing.T) {
	eachCase(t, directAndInAGroup, func(s *scene, inGroup bool) {
		s.cfg.ReadUncommitted, s.cfg.SessionTimeout = true, 10*time.Second
		assert.NotContains(s, logOfAWholeRead(s, inGroup), noEffectWarning)
	})
}
