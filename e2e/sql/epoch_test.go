package sql_test

import (
	"bytes"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"log"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func inEpoch(number int32, p position) position {
	p.Epoch = offsetstore.Epoch{Number: number, Offset: p.Offset}
	return p
}

// documented returns this database's "schema" or "migrations", as an administrator finds them.
func (d database) documented(part string) string {
	script, err := os.ReadFile("../../sqlstore/ddl/" + strings.Replace(d.driver, "pgx", "postgres", 1) + "-" + part + ".sql")
	require.NoError(d, err)
	return string(script)
}

// withoutEpochs creates the tables as they are before the migration, with partition 0 at 5.
func (d database) withoutEpochs() (admin member) {
	admin = member{t: d.TB, db: d.connect()}
	admin.exec(d.documented("schema"))
	admin.exec(`CREATE TABLE results (n integer)`)
	admin.exec(`INSERT INTO offsetstore_positions (group_name, topic, partition_id, next_offset) VALUES ('billing', 'orders', 0, 5)`)
	return admin
}

// as returns the database as seen by a new role with these rights on the positions.
func (d database) as(admin member, rights string) database {
	var schema string
	require.NoError(d, admin.db.QueryRow(`SELECT current_schema`).Scan(&schema))
	role := "test_" + strings.ToLower(rand.Text())
	admin.exec(`CREATE ROLE ` + role + `; GRANT USAGE ON SCHEMA ` + schema + ` TO ` + role +
		`; GRANT SELECT ON offsetstore_schema TO ` + role + `; GRANT ` + rights + ` ON offsetstore_positions TO ` + role)
	d.Cleanup(func() { admin.exec(`DROP OWNED BY ` + role + `; DROP ROLE ` + role) })
	return d.with("role", role)
}

// open is member for a database that cannot take a new table.
func (d database) open(opts ...sqlstore.Option) member {
	db := d.connect()
	s, err := sqlstore.Open(d.Context(), db, "billing", opts...)
	require.NoError(d, err)
	return member{s, d.TB, db}
}

// keepsEpochs writes partition 0 to find out.
func (m member) keepsEpochs() bool {
	m.t.Helper()
	require.NoError(m.t, m.Commit(m.t.Context(), inEpoch(2, at(0, 8, 0))))
	return m.list()[0] == inEpoch(2, at(0, 8, 0))
}

type warning struct{ Msg, Err, SQL string }

// watchLog returns a function that tells what the default logger has been given.
func watchLog(t *testing.T) func() []warning {
	var text bytes.Buffer
	logger, writer, flags := slog.Default(), log.Writer(), log.Flags()
	slog.SetDefault(slog.New(slog.NewJSONHandler(&text, nil)))
	t.Cleanup(func() {
		slog.SetDefault(logger)
		log.SetOutput(writer)
		log.SetFlags(flags)
	})
	return func() (warnings []warning) {
		for line := range bytes.Lines(text.Bytes()) {
			var w warning
			require.NoError(t, json.Unmarshal(line, &w))
			warnings = append(warnings, w)
		}
		return warnings
	}
}

func TestEveryWriteAndReadKeepsTheEpochThatCounts(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m, ctx := d.member(), t.Context()
		for name, write := range map[string]func(position) error{
			"Commit":   func(p position) error { return m.Commit(ctx, p) },
			"Transact": func(p position) error { return m.Transact(ctx, 40, p, nil) },
			"CommitTx": func(p position) error {
				tx := m.begin()
				require.NoError(t, m.CommitTx(ctx, tx, p))
				return tx.Commit()
			},
		} {
			for given, want := range map[offsetstore.Epoch]offsetstore.Epoch{
				{Number: 3, Offset: 40}:  {Number: 3, Offset: 40},
				{Number: 0, Offset: 40}:  {Number: 0, Offset: 40},
				{Number: 3, Offset: 39}:  {},
				{Number: -1, Offset: 40}: {},
				{}:                       {},
			} {
				require.NoError(t, m.Commit(ctx, inEpoch(3, at(0, 40, 0))))
				p := at(0, 40, m.claim(0))
				p.Epoch = given
				require.NoError(t, write(p))

				got, err := m.Get(ctx, "orders", 0)
				require.NoError(t, err)
				claimed, _, err := m.Claim(ctx, "orders", 0)
				require.NoError(t, err)
				assert.Equal(t, []offsetstore.Epoch{want, want, want}, []offsetstore.Epoch{got.Epoch, claimed.Epoch, m.list()[0].Epoch}, "%s of %v", name, given)
			}
		}
	})
}

func TestEditByHandLeavesTheEpochUnknown(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		m := d.member()
		for _, edit := range []string{`next_offset = 8`, `topic_id = 'other'`, `epoch_offset = 7`, `epoch_number = -1`} {
			require.True(t, m.keepsEpochs())
			m.exec(`UPDATE offsetstore_positions SET ` + edit)
			assert.Zero(t, m.list()[0].Epoch, edit)
		}
	})
}

func TestReadOnlyStoreNeverMigratesAndSeesAnothersMigration(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		admin, warnings := d.withoutEpochs(), watchLog(t)
		reader := d.open(sqlstore.ReadOnly())
		reader.has(5, 0)
		_, err := admin.db.Exec(`SELECT epoch_number FROM offsetstore_positions`)
		require.ErrorContains(t, err, "epoch_number")

		require.True(t, d.open().keepsEpochs())
		assert.Equal(t, []position{inEpoch(2, at(0, 8, 0))}, reader.list())
		assert.Empty(t, warnings())
	})
}

func TestRoleThatMayNotAlterCarriesOnAndIsToldOnce(t *testing.T) {
	d, warnings := postgres(t), watchLog(t)
	admin := d.withoutEpochs()
	m := d.as(admin, `SELECT, INSERT, UPDATE`).open()
	require.False(t, m.keepsEpochs())
	require.NoError(t, m.Transact(t.Context(), 8, inEpoch(2, at(0, 9, m.claim(0))), nil))
	require.Equal(t, []position{at(0, 9, 0)}, m.list())
	require.Len(t, warnings(), 1)
	assert.Equal(t, strings.Fields(d.documented("migrations")), strings.Fields(warnings()[0].SQL))

	admin.exec(warnings()[0].SQL)
	m.claim(0)
	assert.True(t, m.keepsEpochs(), "without a restart")
	assert.Len(t, warnings(), 1)
}

func TestRoleWithRightsByColumnCarriesOn(t *testing.T) {
	d, warnings := postgres(t), watchLog(t)
	admin := d.withoutEpochs()
	limited := d.as(admin, `SELECT, INSERT, UPDATE (next_offset, topic_id, metadata, token, claimed, last_tx)`)
	owner := d.open()
	require.True(t, owner.keepsEpochs())
	assert.False(t, limited.open().keepsEpochs())
	owner.has(8, 0)
	assert.Len(t, warnings(), 1)
}

func TestSQLiteThatCannotBeWrittenStillOpens(t *testing.T) {
	d, warnings := sqlite(t), watchLog(t)
	d.withoutEpochs()
	d.with("query_only", "1").open().has(5, 0)
	require.Len(t, warnings(), 1)
	assert.Equal(t, strings.Fields(d.documented("migrations")), strings.Fields(warnings()[0].SQL))
}

func TestDocumentedMigrationIsAllThatIsNeeded(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		d.withoutEpochs().exec(d.documented("migrations"))
		reader := d.open(sqlstore.ReadOnly())
		_, err := reader.db.Exec(`UPDATE offsetstore_positions SET epoch_number = 4, epoch_offset = 5`)
		require.NoError(t, err)
		assert.Equal(t, []position{inEpoch(4, at(0, 5, 0))}, reader.list())
	})
}

func TestMigrationNeitherHangsBehindNorBlocksARunningMember(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		admin, warnings := d.withoutEpochs(), watchLog(t)
		running := admin.begin()
		_, err := running.Exec(`UPDATE offsetstore_positions SET next_offset = 6`)
		require.NoError(t, err)

		var s *sqlstore.Store
		db, start := d.connect(), time.Now()
		opened := inBackground(func() (err error) {
			s, err = sqlstore.Open(t.Context(), db, "billing")
			return err
		})
		for len(opened) == 0 {
			require.Less(t, time.Since(start), 8*time.Second, "Open hangs")
			if d.driver == "pgx" {
				admin.exec(`SET statement_timeout = '1500ms'; SELECT count(*) FROM offsetstore_positions`)
			}
			<-time.After(20 * time.Millisecond)
		}
		require.NoError(t, <-opened)
		m := member{s, t, db}
		m.has(5, 0)

		require.NoError(t, running.Commit())
		m.keepsEpochs() // the migration follows a write
		assert.True(t, m.keepsEpochs())
		require.Len(t, warnings(), 1)
		assert.Contains(t, warnings()[0].Msg, "busy")
	})
}

func TestMigrationIsTriedAgainAfterAPassingError(t *testing.T) {
	d := postgres(t)
	reading := d.withoutEpochs().begin()
	_, err := reading.Exec(`SELECT count(*) FROM offsetstore_positions`)
	require.NoError(t, err)
	m := d.with("statement_timeout", "200").open()
	require.NoError(t, reading.Commit())
	m.keepsEpochs() // the migration follows a write
	assert.True(t, m.keepsEpochs())
}

func TestManyMembersMigrateAtOnce(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		d.withoutEpochs()
		warnings := watchLog(t)
		members := make([]member, 10)
		var opened []<-chan error
		for i := range members {
			m := &members[i]
			m.t, m.db = t, d.connect()
			opened = append(opened, inBackground(func() (err error) {
				m.Store, err = sqlstore.Open(t.Context(), m.db, "billing")
				return err
			}))
		}
		for _, done := range opened {
			require.NoError(t, <-done)
		}
		for _, m := range members {
			assert.True(t, m.keepsEpochs())
		}
		assert.Empty(t, warnings())
	})
}

func TestProcessThatFrozeInALargeResultDoesNotBlockAClaim(t *testing.T) {
	d := postgres(t)
	b, a := d.member(), d.member(sqlstore.IdleTimeout(time.Second))
	var bounded bool
	require.NoError(t, b.db.QueryRow(`SELECT version() LIKE '%linux%' AND inet_client_addr() IS NOT NULL`).Scan(&bounded))
	if !bounded {
		t.Skip("the limit needs a server on Linux, reached over TCP")
	}
	require.Error(t, a.Transact(t.Context(), 5, at(0, 9, b.own(5)), func(tx *sql.Tx) error {
		rows, err := tx.Query(`SELECT repeat('x', 100000) FROM generate_series(1, 2000)`)
		require.NoError(t, err)
		defer rows.Close()
		claimed := inBackground(func() error {
			_, _, err := b.Claim(t.Context(), "orders", 0)
			return err
		})
		select {
		case err := <-claimed:
			require.NoError(t, err)
		case <-time.After(10 * time.Second):
			t.Error("the claim is still waiting")
		}
		return nil
	}))
	b.has(5, 0)
}
