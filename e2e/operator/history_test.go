//go:build linux

package operator

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"io/fs"
	mathrand "math/rand/v2"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/pgtest"
	"github.com/offsetstore/offsetstore/e2e/internal/released"
	"github.com/offsetstore/offsetstore/history"
	"github.com/offsetstore/offsetstore/internal/testenv"
	"github.com/offsetstore/offsetstore/journal"
	"github.com/offsetstore/offsetstore/sqlstore"
)

type historyStore interface {
	offsetstore.Store
	offsetstore.HistoryStore
}

// eachStore gives test the --store of each kind that has a history.
func eachStore(t *testing.T, test func(t *testing.T, spec string)) {
	for _, prefix := range []string{"", "journal:", "sqlite:"} {
		t.Run(prefix+"store", func(t *testing.T) { test(t, prefix+filepath.Join(t.TempDir(), "store")) })
	}
	t.Run("postgres", func(t *testing.T) { test(t, pgtest.DSN(t)) })
}

func open(spec string) (historyStore, io.Closer, error) {
	kind, path, _ := strings.Cut(spec, ":")
	driver, source := "pgx", spec
	switch kind {
	case "journal":
		s, err := journal.Open(path)
		return s, s, err
	case spec:
		s, err := offsetstore.NewFileStore(spec)
		return s, s, err
	case "sqlite":
		driver, source = "sqlite", path
	}
	db, err := sql.Open(driver, source)
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(1) // so that a history which kept a connection would hold up the commits
	s, err := sqlstore.Open(context.Background(), db, "billing")
	return s, db, err
}

func using(t *testing.T, spec string, use func(historyStore)) {
	store, closer, err := open(spec)
	require.NoError(t, err)
	defer closer.Close()
	use(store)
}

func on(t *testing.T, spec string, args ...string) result {
	t.Helper()
	return must(t, command, append([]string{"--store", spec, "--group", "billing"}, args...)...)
}

func TestEachStoreKeepsPagesApartFromItsPositions(t *testing.T) {
	eachStore(t, func(t *testing.T, spec string) {
		using(t, spec, func(s historyStore) {
			ctx := t.Context()
			for range 2 { // before and after there is a place for them
				require.NoError(t, s.WriteHistory(ctx, "page", nil))
				pages, err := s.ListHistory(ctx)
				require.NoError(t, err)
				require.Empty(t, pages)
				_, err = s.ReadHistory(ctx, "page")
				require.ErrorIs(t, err, fs.ErrNotExist)

				require.NoError(t, s.WriteHistory(ctx, "page", []byte("longer than the next")))
				require.NoError(t, s.WriteHistory(ctx, "page", []byte("\x00\xff")))
				data, err := s.ReadHistory(ctx, "page")
				require.NoError(t, err)
				require.Equal(t, "\x00\xff", string(data))
			}
			require.ErrorIs(t, s.WriteHistory(ctx, "../@journal", []byte("x")), offsetstore.ErrInvalid)
			positions, err := s.List(ctx)
			require.NoError(t, err)
			require.Empty(t, positions)
			require.NoError(t, s.Close())
			require.ErrorIs(t, s.WriteHistory(ctx, "page", nil), offsetstore.ErrClosed)
		})
	})
}

// seeker writes the history as fast as it can, with notes that are old enough to be
// thinned at once, beside a Checkpointer that moves back and forth. It prints the
// offset of each of its own notes that is written.
func seeker(args []string) error {
	ctx := context.Background()
	store, _, err := open(args[0])
	if err != nil {
		return err
	}
	cp, err := checkpoint.New(store, checkpoint.Config{})
	if err != nil {
		return err
	}
	part, err := cp.Assign(ctx, "orders", 0, nil)
	if err != nil {
		return err
	}
	go func() {
		for part.Seek(ctx, 7) == nil && part.Seek(ctx, 3) == nil {
			time.Sleep(time.Millisecond)
		}
	}()
	for n, _ := strconv.ParseInt(args[1], 10, 64); ; n++ {
		note := history.Note{Position: offsetstore.Position{Topic: "audit", Offset: n}, At: time.Now().Add(-100 * 24 * time.Hour), Why: history.Running}
		if err := history.Append(ctx, store, note); err != nil {
			return err
		}
		fmt.Println(n)
		if err := history.Thin(ctx, store); err != nil {
			return err
		}
	}
}

func TestAKillWhileTheHistoryIsWrittenLosesNoNoteAndNoPosition(t *testing.T) {
	eachStore(t, func(t *testing.T, spec string) {
		rng := mathrand.New(mathrand.NewPCG(1, 2))
		var written int64
		for range 15 {
			written = testenv.KillAtRandom(t, testenv.Child(t, "seeker", spec, strconv.FormatInt(written+2, 10)), rng)
			using(t, spec, func(s historyStore) {
				var newest int64
				require.NoError(t, history.Read(t.Context(), s, func(n history.Note) {
					require.NotEqual(t, history.Lost, n.Why)
					if n.Topic == "audit" {
						newest = max(newest, n.Offset)
					}
				}))
				require.GreaterOrEqual(t, newest, written)
				offset, err := s.Load("orders", 0)
				require.NoError(t, err)
				require.Contains(t, []int64{0, 3, 7}, *offset)
			})
		}
	})
}

func TestUndoAfterAKilledCommandGivesTheOldPosition(t *testing.T) {
	eachStore(t, func(t *testing.T, spec string) {
		on(t, spec, "set", "orders", "0", "1")
		began := time.Now()
		on(t, spec, "set", "orders", "0", "2")
		took, rng := time.Since(began), mathrand.New(mathrand.NewPCG(1, 2))
		for range 30 {
			cmd := exec.Command(command, "--store", spec, "--group", "billing", "set", "orders", "0", "99")
			require.NoError(t, cmd.Start())
			time.Sleep(time.Duration(rng.Int64N(int64(took))))
			_, _ = cmd.Process.Kill(), cmd.Wait()
			if on(t, spec, "get", "orders", "0").stdout == "99\n" {
				on(t, spec, "undo", "--execute")
				require.Equal(t, "2\n", on(t, spec, "get", "orders", "0").stdout)
			}
		}
	})
}

// onFullDisk runs in a mount namespace of its own. The journal has room of its own for
// its commits, so only the history meets the full disk.
func onFullDisk(args []string) error {
	program, dir := args[0], args[1]
	const size = 8 << 20
	if err := testenv.MountSmallDisk(dir, size); err != nil {
		return err
	}
	spec := "journal:" + filepath.Join(dir, "store")
	run := func(args ...string) {
		r := try(exec.Command(program, append([]string{"--store", spec}, args...)...))
		fmt.Printf("%s: %v\n%s%s", args[0], r.err, r.stdout, r.stderr)
	}
	run("set", "orders", "0", "1")
	run("set", "orders", "0", "2")
	free := testenv.FillDisk(dir, size)

	store, closer, err := open(spec)
	if err != nil {
		return err
	}
	cp, err := checkpoint.New(store, checkpoint.Config{})
	if err != nil {
		return err
	}
	ctx := context.Background()
	part, err := cp.Assign(ctx, "audit", 0, nil)
	if err != nil {
		return err
	}
	if err := errors.Join(part.Mark(5, ""), cp.Close(ctx), closer.Close()); err != nil {
		return err
	}
	run("set", "orders", "0", "3")
	if err := free(); err != nil {
		return err
	}
	run("undo", "--execute", "--force")
	run("export")
	return nil
}

func TestAFullDiskCostsTheHistoryAndNoPosition(t *testing.T) {
	r := try(testenv.Isolate(t, testenv.Child(t, "full disk", command, t.TempDir())))
	require.NoError(t, r.err, r.stderr)
	assert.Regexp(t, "history cannot be written.*no space left", r.stderr)
	assert.Regexp(t, "set: <nil>\nwarning: undo cannot take this change back.*no space left", r.stdout)
	assert.Regexp(t, "undo: exit status 1\n.*nothing to undo", r.stdout)
	assert.Contains(t, r.stdout, "export: <nil>\naudit,0,5\norders,0,3\n")
}

func TestARoleThatMayNotCreateTheTableIsToldWhatToRun(t *testing.T) {
	dsn := pgtest.DSN(t)
	using(t, dsn, func(s historyStore) { require.NoError(t, s.Save("orders", 0, 1)) })
	admin, err := sql.Open("pgx", dsn)
	require.NoError(t, err)
	defer admin.Close()
	var schema string
	require.NoError(t, admin.QueryRow(`SELECT current_schema()`).Scan(&schema))
	role := "test_" + strings.ToLower(rand.Text())
	administer := func(statements string) {
		_, err := admin.Exec(strings.NewReplacer("$ROLE", role, "$SCHEMA", schema).Replace(statements))
		require.NoError(t, err)
	}
	administer(`CREATE ROLE $ROLE; GRANT USAGE ON SCHEMA $SCHEMA TO $ROLE;
		GRANT SELECT ON offsetstore_schema TO $ROLE; GRANT SELECT, INSERT, UPDATE ON offsetstore_positions TO $ROLE`)
	defer administer(`DROP OWNED BY $ROLE; DROP ROLE $ROLE`)
	limited := pgtest.With(dsn, "role", role)

	warning := on(t, limited, "set", "orders", "0", "2").stderr
	assert.Equal(t, "2\n", on(t, limited, "get", "orders", "0").stdout)
	_, create, found := strings.Cut(warning, "on the table: ")
	require.True(t, found, warning)

	// Once the table is there, a change by a role without rights on it is not passed over.
	administer(create)
	on(t, dsn, "set", "orders", "0", "3")
	assert.Contains(t, on(t, limited, "set", "orders", "1", "4").stderr, "permission denied")
	r := try(exec.Command(command, "--store", dsn, "--group", "billing", "undo", "--execute"))
	require.Error(t, r.err)
	assert.Contains(t, r.stderr, "orders:1 has moved from - to 4")

	administer(`GRANT SELECT, INSERT, DELETE ON offsetstore_history TO $ROLE`)
	assert.Empty(t, on(t, limited, "set", "orders", "0", "5").stderr)
	on(t, limited, "undo", "--execute")
	assert.Equal(t, "3\n", on(t, limited, "get", "orders", "0").stdout)
}

func TestALockedHistoryTableHoldsUpNoCommit(t *testing.T) {
	dsn := pgtest.DSN(t)
	on(t, dsn, "set", "orders", "0", "1")
	admin, err := sql.Open("pgx", dsn)
	require.NoError(t, err)
	defer admin.Close()
	tx, err := admin.Begin()
	require.NoError(t, err)
	defer func() { _ = tx.Rollback() }()
	_, err = tx.Exec(`LOCK TABLE offsetstore_history`)
	require.NoError(t, err)

	assert.Contains(t, on(t, dsn, "set", "orders", "0", "2").stderr, "lock timeout")
}

func TestTheReleasedVersionOpensAStoreThatHasAHistoryAndProgress(t *testing.T) {
	testenv.Long(t)
	old := filepath.Join(t.TempDir(), "released")
	cmd := build(filepath.Join(released.Extract(t), "cmd", "offsetstore"), old)
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	require.NoError(t, try(cmd).err)
	eachStore(t, func(t *testing.T, spec string) {
		before := func(args ...string) string {
			return must(t, old, append([]string{"--store", spec, "--group", "billing"}, args...)...).stdout
		}
		before("set", "orders", "0", "1")
		on(t, spec, "set", "orders", "0", "2")
		on(t, spec, "undo", "--execute")
		assert.Equal(t, "orders,0,1\n", on(t, spec, "export").stdout)
		before("verify")
		before("set", "orders", "1", "7")
		assert.Equal(t, "orders,0,1\norders,1,7\n", before("export"))

		on(t, spec, "skip", "--topic", "orders:1", "--offset", "9", "--execute")
		require.Contains(t, on(t, spec, "export", "--format", "json").stdout, `"progress"`)
		assert.Equal(t, "orders,0,1\norders,1,7\n", before("export"))
		before("set", "orders", "1", "7")
		assert.NotContains(t, on(t, spec, "export", "--format", "json").stdout, `"progress"`)
	})
}
