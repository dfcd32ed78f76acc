package kafka

import (
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/checkpoint"
)

var subscriptions = map[string]func(*scene){
	"direct":        (*scene).useSQLite,
	"classic group": (*scene).useGroup,
	"cooperative":   func(s *scene) { s.useGroup(); s.cfg.Cooperative = true },
	"new protocol":  func(s *scene) { s.useProtocol(true) },
}

// usePattern reads the scene's own topic and those from addTopic("orders…"), under Latest.
func (s *scene) usePattern() {
	s.cfg.Topics, s.cfg.TopicPattern = nil, regexp.MustCompile("^"+s.broker.Name("orders.*")+"$")
	s.cfg.Checkpoint.OnMissing = checkpoint.Latest
}

// addTopic creates one with a partition of n records.
func (s *scene) addTopic(base string, n int, settings ...string) (topic string) {
	topic = s.broker.Name(base)
	s.broker.Create(topic, 1, settings...)
	s.broker.Fill(topic, 0, n)
	return topic
}

func (r *run) handledByTopic() map[string]int {
	counts := map[string]int{}
	for _, rec := range r.handled() {
		counts[rec.Topic]++
	}
	return counts
}

func TestAMatchingTopicThatAppearsLaterStartsAtItsBeginningUnderLatest(t *testing.T) {
	runCases(t, eachBroker, subscriptions, func(s *scene, prepare func(*scene)) {
		s.seed(2, 10)
		prepare(s)
		s.usePattern()
		r := s.start(nil)
		r.untilStored(10, 10)
		s.addTopic("refunds", 3)
		later := s.addTopic("orders.later", 5)
		r.untilHandled(5)
		s.broker.Spread(s.topic, 2, 2)
		r.untilStored(11, 11)
		r.stop()
		assert.Equal(s, map[string]int{later: 5, s.topic: 2}, r.handledByTopic())
	})
}

func TestAPatternOutlastsHavingNoTopic(t *testing.T) {
	runCases(t, eachBroker, subscriptions, func(s *scene, prepare func(*scene)) {
		prepare(s)
		s.usePattern()
		monitor := s.useMonitor()
		r := s.startBatch(nil)
		r.untilLogged("no topic matches")
		r.untilHealthy(monitor)
		s.seed(1, 10)
		r.untilStored(10)

		s.broker.Delete(s.topic)
		r.until("the partition is let go", func() bool { return len(monitor.Stats().Partitions) == 0 })
		time.Sleep(2 * healthPatience)
		r.untilHealthy(monitor)
		later := s.addTopic("orders.later", 5)
		r.untilHandled(15)
		r.stop()
		assert.Equal(s, map[string]int{s.topic: 10, later: 5}, r.handledByTopic())
	})
}

func TestAConsumerStaysHealthyWhenAMatchingTopicIsDeleted(t *testing.T) {
	runCases(t, eachBroker, subscriptions, func(s *scene, prepare func(*scene)) {
		s.seed(1, 10)
		doomed := s.addTopic("orders.doomed", 3)
		prepare(s)
		s.usePattern()
		monitor := s.useMonitor()
		r := s.startTx(nil)
		r.until("both are read", func() bool { return len(monitor.Stats().Partitions) == 2 })
		s.broker.Delete(doomed)
		r.untilLag(monitor, 0)
		time.Sleep(2 * healthPatience)
		r.untilHealthy(monitor)
		s.broker.Fill(s.topic, 0, 5)
		r.untilStored(15)
		r.stop()
		assert.Equal(s, span(10, 15), s.results(0))
	})
}

// On Apache Kafka, TestThreeBrokersComeAndGo has a cluster of its own for ".*".
func TestAPatternAddsToTopicsAndNeverReadsKafkasInternalOnes(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		matching := s.addTopic("refunds", 3)
		if s.broker.IsFake() {
			s.addTopic("__consumer_offsets", 1, "kfake.is_internal", "true")
			s.cfg.TopicPattern = regexp.MustCompile(".*")
		} else {
			s.broker.Commit(s.group, s.topic, 1) // so that __consumer_offsets has a record
			s.cfg.TopicPattern = regexp.MustCompile("^__|^" + matching + "$")
		}
		s.cfg.StopAtEnd = true
		r := s.start(nil)
		require.NoError(s, r.wait())
		assert.Equal(s, map[string]int{s.topic: 10, matching: 3}, r.handledByTopic())
	})
}
