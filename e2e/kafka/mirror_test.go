package kafka

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

var mirrors = map[string]func(*scene){
	"no group":      func(s *scene) { s.useSQLite(); s.cfg.Mirror = s.broker.Name("dashboard") },
	"its own group": func(s *scene) { s.useGroup(); s.cfg.Mirror = s.group },
	"another group": func(s *scene) { s.useGroup(); s.cfg.Mirror = s.broker.Name("dashboard") },
}

func (r *run) untilMirrored(offsets ...int64) {
	r.Helper()
	r.until("Kafka has the offsets", func() bool { return slices.Equal(offsets, r.broker.Committed(r.cfg.Mirror, r.topic)) })
}

func TestMirrorFollowsTheStore(t *testing.T) {
	t.Parallel()
	for name, m := range modes {
		t.Run(name, func(t *testing.T) {
			eachCase(t, mirrors, func(s *scene, prepare func(*scene)) {
				s.seed(2, 10)
				prepare(s)
				r := m.start(s, nil)
				r.untilMirrored(10, 10)
				s.broker.Fill(s.topic, 1, 5)
				r.untilMirrored(10, 15)
				r.stop()
				assert.Empty(s, s.log.String())
			})
		})
	}
}

func TestMirrorGetsTheLastCommit(t *testing.T) {
	eachCase(t, mirrors, func(s *scene, prepare func(*scene)) {
		s.seed(1, 100)
		prepare(s)
		s.cfg.Checkpoint.Interval = never
		assert.NoError(s, s.start(at(42, cancelRun)).wait())
		assert.Equal(s, []int64{43}, s.broker.Committed(s.cfg.Mirror, s.topic))
	})
}

func TestRefusedMirrorIsReportedAndCatchesUp(t *testing.T) {
	eachCaseOnFake(t, mirrors, func(s *scene, prepare func(*scene)) {
		s.seed(1, 10)
		prepare(s)
		refusal := s.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Topic: s.topic, Err: kerr.TopicAuthorizationFailed, Count: -1})
		r := s.start(nil)
		r.untilLogged("irror")
		s.broker.Fill(s.topic, 0, 5)
		r.untilStored(15)
		refusal.Remove()
		r.untilMirrored(15)
		r.stop()
		assert.Equal(s, span(0, 15), r.offsets(0))
	})
}

func TestSilentMirrorHoldsUpNeitherRecordsNorTheStop(t *testing.T) {
	eachClientOnFake(t, func(s *scene) {
		s.seed(1, 10)
		s.cfg.Mirror = s.broker.Name("dashboard")
		var asked atomic.Bool
		s.broker.ControlKey(kmsg.OffsetCommit.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
			s.broker.KeepControl()
			asked.Store(true)
			return nil, nil, true
		})
		r := s.start(nil)
		r.until("it mirrors", asked.Load)
		s.broker.Fill(s.topic, 0, 5)
		r.untilStored(15)
		r.stop()
		assert.Equal(s, span(0, 15), r.offsets(0))
	})
}
