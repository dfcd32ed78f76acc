package supervisor

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore/internal/alarm"
	"github.com/offsetstore/offsetstore/franzstore/internal/delivery"
	"github.com/offsetstore/offsetstore/franzstore/internal/source"
	"github.com/offsetstore/offsetstore/franzstore/internal/topics"
	"github.com/offsetstore/offsetstore/franzstore/internal/wait"
)

// member is the consumer as a source.Listener.
type member struct {
	c       *consumer
	outside alarm.Trouble // it has not joined, or not again
	sharing wait.Task     // it has no partition, and may be about to get some

	// These are follow's.
	names []string
	most  map[string]int32 // partitions
}

// join makes the consumer a member of its group.
func (m *member) join(names []string) (leave func()) {
	c := m.c
	m.names = names
	m.outside.Set(alarm.ErrWaiting)
	leave, err := c.src.Join(c.cfg.Group, names, m)
	if err != nil {
		c.result.fail(fmt.Errorf("join group %q: %w", c.cfg.Group, err))
		return func() {}
	}
	if c.shared && !c.cfg.InKafka { // Kafka lets no outsider write
		c.tasks.Go(auditor{c}.run)
	}
	return leave
}

// follow keeps the member's topics the same as the consumer's. It also makes the member
// forget one that was recreated with fewer partitions, which it would go on sharing out.
func (m *member) follow(v *topics.View) {
	most := map[string]int32{}
	whole := slices.DeleteFunc(slices.Clone(v.Names), func(name string) bool {
		most[name] = cmp.Or(v.Topics[name].Partitions, m.most[name])
		return most[name] < m.most[name]
	})
	if m.c.ctx.Err() != nil {
		return
	}
	if len(whole) < len(v.Names) {
		m.c.src.Subscribe(whole)
	}
	if len(whole) < len(v.Names) || !slices.Equal(m.names, v.Names) {
		m.c.src.Subscribe(v.Names)
	}
	m.names, m.most = v.Names, most
}

// trouble leaves a member with no topic alone, since that does not join.
func (m *member) trouble(patience time.Duration) error {
	if v := m.c.topics.Latest(); v == nil || len(v.Names) == len(v.Missing) {
		return nil
	}
	return m.outside.Beyond(patience, "the member has not joined its group")
}

func (m *member) Assigned(keys []source.Key) {
	if m.c.roster.start(keys); len(m.c.roster.all()) == 0 {
		m.sharing.Restart(m.c.ctx, m.c.src.AwaitSharing)
	} else {
		m.sharing.Stop()
	}
	m.outside.Set(nil)
}

func (m *member) Revoked(keys []source.Key) { m.giveUp(keys, delivery.Revoked) }

func (m *member) Lost(keys []source.Key) { m.giveUp(keys, delivery.Lost) }

func (m *member) giveUp(keys []source.Key, end delivery.End) {
	if len(keys) == 0 {
		return
	}
	if m.c.roster.drop(keys, end); end == delivery.Revoked {
		m.c.mirror.Flush()
	}
	m.c.mirror.GiveUp(keys)
	if _, cause := m.outside.Get(); cause == nil && len(m.c.roster.all()) == 0 {
		m.outside.Set(alarm.ErrWaiting)
	}
}

func (m *member) Failed(err error) {
	switch err = fmt.Errorf("group %q: %w", m.c.cfg.Group, err); {
	case m.c.ctx.Err() != nil:
	case checkpoint.IsPermanent(err):
		m.c.result.fail(err)
	default:
		m.outside.Set(err)
		m.c.log.Warn("the consumer group reported an error; joining again", "", err)
	}
}
