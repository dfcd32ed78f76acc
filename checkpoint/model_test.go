package checkpoint_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

// record is a tracked record in the model.
type record struct {
	ticket checkpoint.Ticket
	next   int64
	acked  bool
}

// model is one partition as the documentation describes it.
type model struct {
	cfg   checkpoint.Config
	store *fakeStore
	c     *checkpoint.Checkpointer
	p     *checkpoint.Partition

	open     []*record // from the oldest that is not acked
	tickets  []*record // all there ever were, stale ones too
	safe     int64     // the position that a commit must store
	frontier int64
	allowed  []int64 // what the store may hold: the last value known, and each safe one since
	failing  bool
}

func (m *model) moveTo(offset int64) { m.safe, m.allowed = offset, append(m.allowed, offset) }

// saved checks the result of a call that must make the position durable.
func (m *model) saved(t *rapid.T, err error) {
	if err != nil {
		require.True(t, m.failing, err)
		require.ErrorIs(t, err, errDisk)
		return
	}
	require.Equal(t, m.safe, stored(t, m.store))
	m.allowed = []int64{m.safe}
}

func (m *model) boot(t *rapid.T) {
	var err error
	m.c, err = checkpoint.New(m.store, m.cfg)
	require.NoError(t, err)
	m.assign(t)
}

func (m *model) assign(t *rapid.T) {
	m.p = assign(t, m.c, 0)
	at := stored(t, m.store)
	if m.allowed != nil {
		require.Contains(t, m.allowed, at)
	}
	m.open, m.safe, m.frontier, m.allowed = nil, at, at, []int64{at}
}

func (m *model) slide() {
	for ; len(m.open) > 0 && m.open[0].acked; m.open = m.open[1:] {
		if !m.cfg.AtMostOnce {
			m.moveTo(m.open[0].next)
		}
	}
}

func (m *model) track(t *rapid.T) {
	offset := m.frontier + rapid.SampledFrom([]int64{0, 0, 1, 1000}).Draw(t, "gap")
	ticket, err := m.p.Track(ctx, offset)
	if m.cfg.AtMostOnce && m.failing {
		require.ErrorIs(t, err, errDisk)
		m.allowed = append(m.allowed, offset+1)
		return
	}
	require.NoError(t, err)
	r := &record{ticket: ticket, next: offset + 1}
	m.open, m.tickets, m.frontier = append(m.open, r), append(m.tickets, r), r.next
	if m.cfg.AtMostOnce {
		m.moveTo(r.next)
		m.saved(t, nil)
	}
}

func (m *model) ack(t *rapid.T, from []*record) {
	if len(from) == 0 {
		t.Skip("no ticket")
	}
	r := from[rapid.IntRange(0, len(from)-1).Draw(t, "ticket")]
	r.ticket.Ack()
	r.acked = true
	m.slide()
}

func (m *model) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"track": m.track,
		"track many": func(t *rapid.T) {
			for range 5 {
				m.track(t)
			}
		},
		"ack":     func(t *rapid.T) { m.ack(t, m.open) },
		"ack any": func(t *rapid.T) { m.ack(t, m.tickets) },
		"advance": func(t *rapid.T) {
			m.frontier += 3
			require.NoError(t, m.p.Advance(m.frontier))
			if n := len(m.open); n > 0 && !m.cfg.AtMostOnce {
				m.open[n-1].next = m.frontier
			} else {
				m.moveTo(m.frontier)
			}
		},
		"commit": func(t *rapid.T) { m.saved(t, m.c.Commit(ctx)) },
		"wait": func(t *rapid.T) {
			pass(6 * time.Second)
			if !m.failing {
				m.saved(t, nil)
			}
		},
		"break or mend the store": func(t *rapid.T) {
			var err error
			if m.failing = !m.failing; m.failing {
				err = errDisk
			}
			m.store.fail(err, rapid.Bool().Draw(t, "failed writes land"))
		},
		"seek": func(t *rapid.T) {
			m.open, m.frontier = nil, rapid.Int64Range(0, 20).Draw(t, "offset")
			m.moveTo(m.frontier)
			m.saved(t, m.p.Seek(ctx, m.frontier))
		},
		"revoke": func(t *rapid.T) {
			m.saved(t, m.p.Revoke(ctx))
			m.assign(t)
		},
		"restart": func(t *rapid.T) {
			m.saved(t, m.c.Close(cancelled()))
			m.boot(t)
		},
		"crash": func(t *rapid.T) {
			m.p.Lose()
			require.NoError(t, m.c.Close(ctx))
			require.Empty(t, m.store.written())
			m.boot(t)
		},
		"": func(t *rapid.T) {
			synctest.Wait()
			m.store.take()
			require.Equal(t, m.safe, m.p.Next())
			require.Len(t, m.open, m.c.Stats().Partitions[0].InFlight)
			at := stored(t, m.store)
			require.True(t, slices.Contains(m.allowed, at), "stored %d, not one of %v", at, m.allowed)
			if !m.cfg.AtMostOnce && !m.failing && len(m.allowed) == 1 && len(m.open) > 0 {
				require.Less(t, at, m.open[0].next, "the store passed an unacked record")
			}
		},
	}
}

func TestTheStoreNeverPassesAnUnackedRecord(t *testing.T) {
	testenv.SeedRapid(t, 300)
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := &model{store: newStore(), cfg: checkpoint.Config{
				Logger:     quiet,
				Records:    rapid.IntRange(0, 3).Draw(t, "Records"),
				AtMostOnce: rapid.IntRange(0, 3).Draw(t, "mode") == 3,
			}}
			m.boot(t)
			defer func() { _ = m.c.Close(ctx) }()
			t.Repeat(m.actions())
		})
	})
}
