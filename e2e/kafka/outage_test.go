package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

func TestRidesOutABrokerRestart(t *testing.T) {
	testenv.Long(t)
	eachClientAlone(t, func(s *scene) {
		s.seed(2, 10)
		r := s.start(nil)
		r.untilStored(10, 10)
		s.broker.Close()
		r.untilLogged("WARN")
		s.broker.Restart()
		s.broker.Fill(s.topic, 0, 5)
		s.broker.Fill(s.topic, 1, 5)
		r.untilStored(15, 15)
		r.stop()
		assert.Equal(s, span(0, 15), r.offsets(0))
		assert.Equal(s, span(0, 15), r.offsets(1))
	})
}

func TestUnreachableBrokerIsReportedAndWaitedFor(t *testing.T) {
	eachClientAlone(t, func(s *scene) {
		s.seed(1, 10)
		s.broker.Close()
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		r := s.start(nil)
		r.untilLogged(s.broker.Addr)
		s.start(nil).stop() // the wait can be cancelled
		assert.EqualValues(s, absent, s.stored(0))

		s.broker.Restart()
		r.untilStored(10)
		s.broker.Fill(s.topic, 0, 2)
		r.untilStored(12)
		r.stop()
		assert.Equal(s, span(10, 12), r.offsets(0), "a partition that was there all along is not a new one")
	})
}

func TestMissingTopicIsReportedAndWaitedFor(t *testing.T) {
	eachClient(t, func(s *scene) {
		present := s.broker.Name("present")
		s.broker.Create(present, 1)
		s.broker.Fill(present, 0, 3)
		s.cfg.Topics = []string{s.topic, present}
		r := s.start(nil)
		r.untilLogged(s.topic)
		r.untilHandled(3)
		s.seed(1, 10)
		r.untilStored(10)
		r.stop()
		assert.Len(s, r.handled(), 13)
	})
}

func TestTopicCreatedLaterStartsAtItsBeginningUnderLatest(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.cfg.Checkpoint.OnMissing = checkpoint.Latest
		r := s.start(nil)
		r.untilLogged(s.topic)
		s.seed(1, 10)
		r.untilStored(10)
		r.stop()
		assert.Equal(s, span(0, 10), r.offsets(0))
	})
}

func TestDeletedTopicIsReported(t *testing.T) {
	eachClient(t, func(s *scene) {
		s.seed(1, 10)
		r := s.start(nil)
		r.untilStored(10)
		s.broker.Delete(s.topic)
		r.untilLogged(s.topic)
		r.stop()
		assert.EqualValues(s, 10, s.stored(0))
	})
}
