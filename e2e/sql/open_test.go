package sql_test

import (
	"bufio"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/testenv"
	"github.com/offsetstore/offsetstore/sqlstore"
)

func TestMain(m *testing.M) {
	testenv.RunChild(map[string]func([]string) error{"claim": openAndClaim})
	os.Exit(m.Run())
}

// openAndClaim says that it is ready, waits for the end of its input, and prints
// the token that it gets.
func openAndClaim(args []string) error {
	db, err := sql.Open(args[0], args[1])
	if err != nil {
		return err
	}
	defer db.Close()
	if args[0] == "pgx" { // connecting is slow, and would spread the rivals out
		if err := db.Ping(); err != nil {
			return err
		}
	}
	fmt.Println("ready")
	_, _ = io.Copy(io.Discard, os.Stdin)
	s, err := sqlstore.Open(context.Background(), db, "billing")
	if err != nil {
		return err
	}
	_, token, err := s.Claim(context.Background(), "orders", 0)
	fmt.Print(token)
	return err
}

func TestTenProcessesCreateTheTablesAtOnce(t *testing.T) {
	onEach(t, func(t *testing.T, d database) {
		type child struct {
			*exec.Cmd
			out *bufio.Reader
		}
		wait, start, err := os.Pipe()
		require.NoError(t, err)
		defer wait.Close()
		var children []child
		var want, got []string
		for i := range 10 {
			cmd := testenv.Child(t, "claim", d.driver, d.dsn)
			out, err := cmd.StdoutPipe()
			require.NoError(t, err)
			cmd.Stdin, cmd.Stderr = wait, cmd.Stdout
			require.NoError(t, cmd.Start())
			children, want = append(children, child{cmd, bufio.NewReader(out)}), append(want, fmt.Sprint(i+1))
		}
		for _, c := range children {
			line, _ := c.out.ReadString('\n')
			require.Equal(t, "ready\n", line)
		}
		require.NoError(t, start.Close())
		for _, c := range children {
			out, _ := io.ReadAll(c.out)
			assert.NoError(t, c.Wait())
			got = append(got, string(out))
		}
		assert.ElementsMatch(t, want, got)
	})
}

func TestDocumentedSchemaIsTheOneThatOpenCreates(t *testing.T) {
	for i, c := range []struct {
		open    func(testing.TB) database
		columns string
	}{
		{postgres, `SELECT string_agg(concat_ws(' ', column_name, data_type, is_nullable, column_default, collation_name), ',' ORDER BY column_name)
			FROM information_schema.columns WHERE table_schema = current_schema AND table_name LIKE 'offsetstore%'`},
		{sqlite, `SELECT json_group_array(json_array(name, type, "notnull", dflt_value, pk)) FROM pragma_table_info('offsetstore_positions')`},
	} {
		t.Run([]string{"postgres", "sqlite"}[i], func(t *testing.T) {
			d := c.open(t)
			db := d.connect()
			_, err := db.Exec(d.documented("schema"))
			require.NoError(t, err)
			byHand := join(t, db)
			require.NoError(t, byHand.Transact(t.Context(), 1, at(0, 2, byHand.own(1)), handle))

			var want, got string
			require.NoError(t, c.open(t).member().db.QueryRow(c.columns).Scan(&want))
			require.NoError(t, db.QueryRow(c.columns).Scan(&got))
			assert.Equal(t, want, got)
		})
	}
}

func TestOpenNeedsNoRightToCreate(t *testing.T) {
	d := postgres(t)
	admin := d.connect()
	var schema string
	require.NoError(t, admin.QueryRow(`SELECT current_schema`).Scan(&schema))
	role := "test_" + strings.ToLower(rand.Text())
	_, err := admin.Exec(`CREATE ROLE ` + role + `; GRANT USAGE ON SCHEMA ` + schema + ` TO ` + role)
	require.NoError(t, err)
	t.Cleanup(func() {
		_, err := admin.Exec(`DROP OWNED BY ` + role + `; DROP ROLE ` + role)
		assert.NoError(t, err)
	})
	db := d.with("role", role).connect()
	_, err = sqlstore.Open(t.Context(), db, "billing")
	require.ErrorContains(t, err, "permission denied")

	join(t, admin).exec(`GRANT SELECT ON offsetstore_schema TO ` + role + `; GRANT SELECT, INSERT, UPDATE ON offsetstore_positions TO ` + role)
	s, err := sqlstore.Open(t.Context(), db, "billing")
	require.NoError(t, err)
	m := member{s, t, db}
	require.NoError(t, m.Transact(t.Context(), 1, at(0, 2, m.own(1)), nil))
	require.NoError(t, m.Delete(t.Context(), "orders", 0))
}

func TestOpenRefusesASchemaThatItCannotTrust(t *testing.T) {
	for change, want := range map[string]string{
		`INSERT INTO offsetstore_schema VALUES (7)`:             "has version 7",
		`DELETE FROM offsetstore_schema`:                        "names no version",
		`DROP TABLE offsetstore_positions`:                      "offsetstore_positions",
		`ALTER TABLE offsetstore_positions DROP COLUMN claimed`: "claimed",
	} {
		onBoth(t, func(t *testing.T, d database) {
			d.member().exec(change)
			_, err := sqlstore.Open(t.Context(), d.connect(), "billing")
			assert.ErrorContains(t, err, want, change)
		})
	}
}

func TestReadOnlyCreatesAndWritesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, d database) {
		for range 2 {
			_, err := sqlstore.Open(t.Context(), d.connect(), "billing", sqlstore.ReadOnly())
			require.ErrorContains(t, err, "offsetstore_schema does not exist")
		}
		token := d.member().own(5)
		m := d.member(sqlstore.ReadOnly())
		_, _, err := m.Claim(t.Context(), "orders", 0)
		for _, err := range []error{
			err, m.Save("orders", 0, 1), m.Delete(t.Context(), "orders", 0),
			m.CommitTx(t.Context(), m.begin(), at(0, 1, 0)), m.Transact(t.Context(), 5, at(0, 6, token), handle),
		} {
			assert.ErrorIs(t, err, offsetstore.ErrReadOnly)
		}
		m.has(5, 0)
		require.NoError(t, m.Close())
		assert.NoError(t, m.db.Ping(), "Close leaves the database open")
	})
}

func TestOpenRefusesBadArguments(t *testing.T) {
	db := sqlite(t).connect()
	open := func(db *sql.DB, group string, opts ...sqlstore.Option) error {
		_, err := sqlstore.Open(t.Context(), db, group, opts...)
		return err
	}
	for i, err := range []error{
		open(nil, "g"), open(db, ""), open(db, "a\x00b"), open(db, "\xff"), open(db, strings.Repeat("g", 1025)), open(db, "g", nil),
		open(db, "g", sqlstore.IdleTimeout(0)), open(db, "g", sqlstore.IdleTimeout(20)), open(db, "g", sqlstore.IdleTimeout(1000*time.Hour)),
	} {
		assert.True(t, errors.Is(err, offsetstore.ErrInvalid), "case %d: %v", i, err)
	}
}
