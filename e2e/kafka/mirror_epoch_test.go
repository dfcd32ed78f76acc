package kafka

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kadm"
)

func TestMirrorCommitsTheLeaderEpoch(t *testing.T) {
	eachCase(t, modes, func(s *scene, m mode) {
		s.seed(1, 10)
		mirrors["its own group"](s)
		r := m.start(s, nil)
		r.untilMirrored(10)
		r.stop()
		want := s.broker.Describe(s.topic).Partitions[0].LeaderEpoch
		s.broker.Admin(func(admin *kadm.Client) error {
			committed, err := admin.FetchOffsets(s.Context(), s.cfg.Mirror)
			assert.EqualValues(s, 10, committed[s.topic][0].At)
			assert.Equal(s, want, committed[s.topic][0].LeaderEpoch)
			return err
		})
	})
}
