package kafka

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/offsetstore/offsetstore/sqlstore"
)

const (
	chaosSession = 3 * time.Second
	// pace keeps a member at work for long enough to be caught in the act.
	pace = 200 * time.Microsecond
	// memberReport has a byte for the member, one for the partition and two for the offset.
	memberReport = 4
)

// memberSettings is the argument of a member process.
type memberSettings struct {
	Client, Broker, DSN    string
	Topic, Group           string
	ExactlyOnce, Unguarded bool
	Archive                string // a directory, for stable batches
	Number                 byte
}

// memberProcess is one member of a group on PostgreSQL. It reports each record on
// stdout, and leaves the group when stdin ends.
func memberProcess(args []string) error {
	var m memberSettings
	if err := json.Unmarshal([]byte(args[0]), &m); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
	}()

	db, err := openPostgres(m.DSN, m.Unguarded)
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := sqlstore.Open(ctx, db, m.Group, sqlstore.IdleTimeout(chaosSession))
	if err != nil {
		return err
	}
	c := clientNamed(m.Client)
	cfg := config{Broker: m.Broker, Topics: []string{m.Topic}, Group: m.Group, SessionTimeout: chaosSession}
	cfg.Checkpoint.Interval = 50 * time.Millisecond

	report := func(records ...record) error {
		var out []byte
		for _, r := range records {
			out = append(out, m.Number, byte(r.Partition), byte(r.Offset>>8), byte(r.Offset))
		}
		_, err := os.Stdout.Write(out)
		return err
	}
	if m.Archive != "" {
		cfg.StableBatches, cfg.BatchSize, cfg.InstanceID = true, 200+rand.IntN(400), fmt.Sprint("member-", m.Number)
		return c.consumeBatch(ctx, store, cfg, func(ctx context.Context, batch []record) error {
			if err := writeBatch(m.Archive, c.batchID(ctx), batch); err != nil {
				return err
			}
			defer time.Sleep(20 * time.Millisecond) // so most kills come between a file and its commit
			return report(batch...)
		})
	}
	if !m.ExactlyOnce {
		return c.consume(ctx, store, cfg, func(_ context.Context, r record) error {
			if r.Offset%32 == 0 {
				time.Sleep(32 * pace)
			}
			return report(r)
		})
	}
	return c.consumeTx(ctx, store, cfg, func(ctx context.Context, tx *sql.Tx, batch []record) error {
		offsets := make([]int64, len(batch))
		for i, r := range batch {
			offsets[i] = r.Offset
		}
		if err := report(batch...); err != nil {
			return err
		}
		time.Sleep(time.Duration(len(batch)) * pace)
		_, err := tx.ExecContext(ctx, `INSERT INTO results SELECT $1, unnest($2::bigint[])`, batch[0].Partition, offsets)
		return err
	})
}

func writeBatch(dir, name string, batch []record) error {
	var lines []byte
	for _, r := range batch {
		lines = fmt.Appendf(lines, "%d/%d\n", r.Partition, r.Offset)
	}
	temporary := filepath.Join(dir, fmt.Sprint(os.Getpid(), ".tmp"))
	if err := os.WriteFile(temporary, lines, 0o666); err != nil {
		return err
	}
	return os.Rename(temporary, filepath.Join(dir, name+".txt"))
}

func openPostgres(dsn string, unguarded bool) (*sql.DB, error) {
	cfg, err := pgx.ParseConfig(dsn)
	if err != nil {
		return nil, err
	}
	connector := stdlib.GetConnector(*cfg)
	if unguarded {
		connector = unguardedConnector{connector}
	}
	return sql.OpenDB(connector), nil
}

// unguardedConnector takes the checks of the token and of the stored offset out
// of the statement with which Transact moves a position.
type unguardedConnector struct{ driver.Connector }

func (c unguardedConnector) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	return unguardedConn{conn.(*stdlib.Conn)}, nil
}

type unguardedConn struct{ *stdlib.Conn }

func (c unguardedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	return c.Conn.QueryContext(ctx, strings.Replace(query, guards, "TRUE", 1), args)
}

const guards = `p.claimed AND p.token = excluded.token AND p.next_offset = excluded.last_tx`
