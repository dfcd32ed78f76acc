package kafka

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/offsetstore/offsetstore/checkpoint"
)

// healthPatience is short, so a busy machine may be unhealthy for a moment. The tests
// therefore wait for each state, and pause first where it must also last.
const healthPatience = time.Second

// useMonitor gives the next run a Monitor.
func (s *scene) useMonitor() *checkpoint.Monitor {
	s.cfg.Checkpoint.Monitor = new(checkpoint.Monitor)
	return s.cfg.Checkpoint.Monitor
}

func (r *run) untilHealthy(m *checkpoint.Monitor) {
	r.Helper()
	var err error
	defer func() { assert.NoError(r, err) }() // says why, if until gives up
	r.until("it is healthy", func() bool {
		err = m.Healthy(healthPatience)
		return err == nil
	})
}

func (r *run) untilUnhealthy(m *checkpoint.Monitor, text string) {
	r.Helper()
	r.until("its health has "+text, func() bool {
		err := m.Healthy(healthPatience)
		return err != nil && strings.Contains(err.Error(), text)
	})
}

// untilLag is for a topic with one partition.
func (r *run) untilLag(m *checkpoint.Monitor, lag int64) {
	r.Helper()
	r.until(fmt.Sprint("the lag is ", lag), func() bool {
		partitions := m.Stats().Partitions
		return len(partitions) == 1 && partitions[0].Lag == lag
	})
}

func TestMonitorTellsAnIdleConsumerFromOneThatHangs(t *testing.T) {
	eachSetup(t, allModes, func(s *scene, m mode) {
		s.seed(1, 10)
		monitor, release := s.useMonitor(), make(chan struct{})
		assert.ErrorContains(s, monitor.Healthy(forever), "not started")
		r := m.start(s, at(10, func(ctx context.Context, _ *run) error { return await(ctx, release) }))
		r.untilStored(10)
		time.Sleep(2 * healthPatience)
		r.untilHealthy(monitor)
		r.untilLag(monitor, 0)

		s.broker.Fill(s.topic, 0, 200)
		r.untilUnhealthy(monitor, s.topic+"/0: a record has been stalled")
		r.untilLag(monitor, 200)
		s.broker.Fill(s.topic, 0, 50)
		r.untilLag(monitor, 250)
		assert.Greater(s, monitor.Stats().Partitions[0].Stalled, healthPatience)

		close(release)
		r.untilLag(monitor, 0)
		r.untilHealthy(monitor)
		r.stop()
		assert.EqualValues(s, 260, monitor.Stats().Handled)
		assert.ErrorContains(s, monitor.Healthy(forever), "stopped")
	})
}

func TestMonitorIsUnhealthyWhileTheBrokersDoNotAnswer(t *testing.T) {
	eachSetup(t, allModes, func(s *scene, m mode) {
		s.seed(1, 10)
		monitor, valve := s.useMonitor(), s.useValve()
		r := m.start(s, nil)
		r.untilLag(monitor, 0)
		r.untilHealthy(monitor)

		release := valve.hold()
		r.untilUnhealthy(monitor, "not answered")
		r.untilLag(monitor, -1)
		s.broker.Fill(s.topic, 0, 5)
		release()
		r.untilStored(15)
		r.untilLag(monitor, 0)
		r.untilHealthy(monitor)
		r.stop()
	})
}

func TestAMemberWithNoPartitionIsHealthyWhileTheBrokersAnswer(t *testing.T) {
	runCases(t, eachBroker, protocols, func(s *scene, isNew bool) {
		s.seed(1, 10)
		s.useProtocol(isNew)
		valve := s.useValve()
		monitors := []*checkpoint.Monitor{s.useMonitor()}
		a := s.start(nil)
		monitors = append(monitors, s.useMonitor())
		b := s.startBatch(nil)
		a.until("both have joined", func() bool {
			group := s.broker.Group(s.group)
			return group.State == "Stable" && len(group.Members) == 2
		})
		time.Sleep(2 * healthPatience)
		var spare *checkpoint.Monitor
		a.until("one has the partition", func() bool {
			slices.SortFunc(monitors, func(x, y *checkpoint.Monitor) int { return len(x.Stats().Partitions) - len(y.Stats().Partitions) })
			spare = monitors[0]
			return len(spare.Stats().Partitions) == 0 && len(monitors[1].Stats().Partitions) == 1
		})
		a.untilHealthy(spare)

		release := valve.hold()
		a.untilUnhealthy(spare, "the brokers have not answered")
		release()
		a.untilHealthy(spare)
		a.stop()
		b.stop()
	})
}
