package sql_test

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

func withProgress(p position) position {
	p.Progress = offsetstore.Progress{Offset: p.Offset, Data: "AAAA"}
	return p
}

func TestEveryWriteKeepsTheProgressThatCountsAndAnEditVoidsIt(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m, ctx := d.member(), t.Context()
		require.NoError(t, m.Commit(ctx, withProgress(at(0, 40, 0))))
		require.Equal(t, []position{withProgress(at(0, 40, 0))}, m.list())
		to := withProgress(at(0, 41, m.claim(0)))
		require.NoError(t, m.Transact(ctx, 40, to, nil))
		require.Equal(t, []position{withProgress(at(0, 41, 0))}, m.list())
		to.Offset++
		require.NoError(t, m.Transact(ctx, 41, to, nil))
		require.Equal(t, []position{at(0, 42, 0)}, m.list())

		for _, edit := range []string{`next_offset = 40`, `next_offset = 39`, `topic_id = 'other'`} {
			require.NoError(t, m.Commit(ctx, withProgress(at(0, 40, 0))))
			m.exec(`UPDATE offsetstore_positions SET ` + edit)
			assert.Zero(t, m.list()[0].Progress, edit)
		}
		m.exec(`UPDATE offsetstore_positions SET progress = 'no base64!'`)
		_, err := m.Get(ctx, "orders", 0)
		assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
	})
}

// withEpochsOnly leaves the tables as a kill between the two migrations does, or the last release.
func (d database) withEpochsOnly() (admin member) {
	admin = d.withoutEpochs()
	both := d.documented("migrations")
	admin.exec(both[:regexp.MustCompile(`\n(DO |BEGIN;)`).FindStringIndex(both)[0]])
	admin.exec(`UPDATE offsetstore_positions SET epoch_number = 4, epoch_offset = 5`)
	return admin
}

func TestAMigrationThatStoppedHalfwayIsFinished(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		d.withEpochsOnly()
		m := d.open()
		require.Equal(t, []position{inEpoch(4, at(0, 5, 0))}, m.list())
		require.NoError(t, m.Commit(t.Context(), withProgress(at(0, 8, 0))))
		require.Equal(t, []position{withProgress(at(0, 8, 0))}, m.list())
	})
}

func TestRoleThatMayNotAddProgressKeepsItsEpochs(t *testing.T) {
	d, warnings := postgres(t), watchLog(t)
	admin := d.withEpochsOnly()
	m := d.as(admin, `SELECT, INSERT, UPDATE`).open()
	require.True(t, m.keepsEpochs())
	require.NoError(t, m.Transact(t.Context(), 8, withProgress(inEpoch(2, at(0, 9, m.claim(0)))), nil))
	require.Equal(t, []position{inEpoch(2, at(0, 9, 0))}, m.list())
	require.Len(t, warnings(), 1)

	admin.exec(warnings()[0].SQL)
	require.NoError(t, m.Commit(t.Context(), withProgress(at(0, 10, m.claim(0)))))
	require.Equal(t, []position{withProgress(at(0, 10, 0))}, m.list())
}
