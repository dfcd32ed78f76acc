package main_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kadm"
	_ "modernc.org/sqlite"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/history"
	"github.com/offsetstore/offsetstore/journal"
	"github.com/offsetstore/offsetstore/sqlstore"
)

const (
	postgresVar = "OFFSETSTORE_TEST_POSTGRES"
	group       = "billing" // of seed and holds
)

var kinds = []string{"file", "journal", "sqlite", "kafka", "postgres"}

func needKinds(t *testing.T, kinds ...string) {
	if slices.Contains(kinds, "postgres") && os.Getenv(postgresVar) == "" {
		const why = "this test needs " + postgresVar + "; run it under scripts/with-postgres"
		if os.Getenv("CI") == "true" {
			t.Fatal(why)
		}
		t.Skip(why)
	}
}

func must(env *testscript.Env, err error) {
	if err != nil {
		env.T().Fatal(err)
	}
}

// newStore returns the --store of an empty store that no other script uses.
func newStore(env *testscript.Env, kind, name string) string {
	switch kind {
	case "file":
		return name
	case "kafka":
		b, err := newBroker(env.Values[worldKey{}].(*world), env.Defer)
		must(env, err)
		must(env, b.CreateTopic("orders", 12, nil))
		must(env, b.CreateTopic("audit", 1, nil))
		return "kafka://" + b.addr
	case "postgres":
		db, err := sql.Open("pgx", os.Getenv(postgresVar))
		must(env, err)
		schema := "test_" + strings.ToLower(rand.Text())
		_, err = db.Exec("CREATE SCHEMA " + schema)
		must(env, err)
		env.Defer(func() {
			_, _ = db.Exec("DROP SCHEMA " + schema + " CASCADE")
			db.Close()
		})
		u, err := url.Parse(os.Getenv(postgresVar))
		must(env, err)
		query := u.Query()
		query.Set("search_path", schema)
		u.RawQuery = query.Encode()
		return u.String()
	}
	return kind + ":" + name
}

// open reaches a store through the library, so that the command is not its own witness.
func open(ts *testscript.TestScript, spec string, opts ...offsetstore.Option) (store offsetstore.Store) {
	var err error
	kind, path, _ := strings.Cut(spec, ":")
	switch kind {
	case "journal":
		store, err = journal.Open(ts.MkAbs(path), opts...)
	case "sqlite", "postgres", "postgresql":
		driver, source := "pgx", spec
		if kind == "sqlite" {
			driver, source = "sqlite", ts.MkAbs(path)
		}
		var db *sql.DB
		db, err = sql.Open(driver, source)
		ts.Check(err)
		db.SetMaxIdleConns(0)
		ts.Defer(func() { db.Close() })
		store, err = sqlstore.Open(context.Background(), db, group)
	default:
		store, err = offsetstore.NewFileStore(filepath.Clean(ts.MkAbs(spec)), opts...)
	}
	ts.Check(err)
	return store
}

// seed STORE TOPIC:PARTITION=OFFSET[@EPOCH][;METADATA[;TOPIC-ID]]... commits positions.
// The metadata may have Go's escapes.
func seed(ts *testscript.TestScript, args []string) {
	commit(ts, args[0], parsePositions(ts, args[1:]))
}

func parsePositions(ts *testscript.TestScript, args []string) (positions []offsetstore.Position) {
	for _, arg := range args {
		parts := strings.Split(arg+";;", ";")
		topic, rest, _ := strings.Cut(parts[0], ":")
		partition, offset, _ := strings.Cut(rest, "=")
		offset, epochNumber, hasEpoch := strings.Cut(offset, "@")
		var epoch offsetstore.Epoch
		if hasEpoch {
			epoch = offsetstore.Epoch{Number: int32(number(ts, epochNumber)), Offset: int64(number(ts, offset))}
		}
		positions = append(positions, offsetstore.Position{
			Topic: topic, Partition: int32(number(ts, partition)), Offset: int64(number(ts, offset)), Metadata: unquote(ts, parts[1]), TopicID: parts[2], Epoch: epoch,
		})
	}
	return positions
}

func commit(ts *testscript.TestScript, spec string, positions []offsetstore.Position) {
	if addr, ok := strings.CutPrefix(spec, "kafka://"); ok {
		var offsets kadm.Offsets
		for _, p := range positions {
			if p.Epoch == (offsetstore.Epoch{}) {
				p.Epoch.Number = -1
			}
			offsets.Add(kadm.Offset{Topic: p.Topic, Partition: p.Partition, At: p.Offset, LeaderEpoch: p.Epoch.Number, Metadata: p.Metadata})
		}
		ts.Check(kadm.NewClient(brokerAt(ts, addr).client).CommitAllOffsets(context.Background(), group, offsets))
		return
	}
	store := open(ts, spec)
	defer store.Close()
	ts.Check(store.Commit(context.Background(), positions...))
}

// noted STORE AGO WHY POSITION... is seed by a consumer, which noted it that long ago.
func noted(ts *testscript.TestScript, args []string) {
	ago, err := time.ParseDuration(args[1])
	ts.Check(err)
	var notes []history.Note
	for _, p := range parsePositions(ts, args[3:]) {
		notes = append(notes, history.Note{Position: p, At: time.Now().Add(-ago), Why: args[2]})
	}
	commit(ts, args[0], parsePositions(ts, args[3:]))
	store := open(ts, args[0])
	defer store.Close()
	ts.Check(history.Append(context.Background(), store.(offsetstore.HistoryStore), notes...))
}

// service STORE TOPIC OFFSET is a consumer that moves partition 0 there.
func service(ts *testscript.TestScript, args []string) {
	if position := args[1] + ":0=" + args[2]; strings.HasPrefix(args[0], "kafka:") {
		seed(ts, []string{args[0], position})
	} else {
		noted(ts, []string{args[0], "0s", history.Stopped, position})
	}
}

// spoil STORE PREFIX damages the last page of the history whose name begins so.
func spoil(ts *testscript.TestScript, args []string) {
	store := open(ts, args[0])
	defer store.Close()
	pages := store.(offsetstore.HistoryStore)
	sizes, err := pages.ListHistory(context.Background())
	ts.Check(err)
	names := slices.DeleteFunc(slices.Collect(maps.Keys(sizes)), func(name string) bool { return !strings.HasPrefix(name, args[1]) })
	data, err := pages.ReadHistory(context.Background(), slices.Max(names))
	ts.Check(err)
	data[len(data)/2] ^= 1
	ts.Check(pages.WriteHistory(context.Background(), slices.Max(names), data))
}

// holds [-all] STORE POSITION... checks all that a store holds. With -all that
// includes epochs, metadata and topic IDs, written as for seed.
func holds(ts *testscript.TestScript, args []string) {
	all := args[0] == "-all"
	if all {
		args = args[1:]
	}
	var got []string
	for _, p := range list(ts, args[0]) {
		text := fmt.Sprintf("%s:%d=%d", p.Topic, p.Partition, p.Offset)
		if all && p.Epoch != (offsetstore.Epoch{}) {
			text += fmt.Sprint("@", p.Epoch.Number)
		}
		if quoted := strconv.Quote(p.Metadata); all {
			text = strings.TrimRight(text+";"+quoted[1:len(quoted)-1]+";"+p.TopicID, ";")
		}
		got = append(got, text)
	}
	if !slices.Equal(got, args[1:]) {
		ts.Fatalf("the store holds %q", got)
	}
}

func list(ts *testscript.TestScript, spec string) (positions []offsetstore.Position) {
	if addr, ok := strings.CutPrefix(spec, "kafka://"); ok {
		b := brokerAt(ts, addr)
		if b.GroupInfo(group) == nil {
			return nil
		}
		offsets, err := kadm.NewClient(b.client).FetchOffsets(context.Background(), group)
		ts.Check(err)
		for _, o := range offsets.Sorted() {
			p := offsetstore.Position{Topic: o.Topic, Partition: o.Partition, Offset: o.At, Metadata: o.Metadata}
			if o.LeaderEpoch >= 0 {
				p.Epoch = offsetstore.Epoch{Number: o.LeaderEpoch, Offset: o.At}
			}
			positions = append(positions, p)
		}
		return positions
	}
	store := open(ts, spec, offsetstore.ReadOnly())
	defer store.Close()
	positions, err := store.List(context.Background())
	ts.Check(err)
	return positions
}

// hold STORE keeps a store open, as a running consumer does.
func hold(ts *testscript.TestScript, args []string) {
	store := open(ts, args[0])
	ts.Defer(func() { store.Close() })
}
