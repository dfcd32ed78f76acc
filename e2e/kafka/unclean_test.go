//go:build unix

package kafka

import (
	"bytes"
	"context"
	"database/sql"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/e2e/internal/pgtest"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/journal"
)

// TestUncleanElectionIsNoticed runs alone, like the other test with a cluster. Every
// client, store and kind of delivery reads one partition through the same events:
//
//	0 to 29   are on both brokers. Their leader then stops in good order.
//	30 to 39  are on the second alone, which is then killed.
//	30 to 54  are written anew, to the first.
func TestUncleanElectionIsNoticed(t *testing.T) {
	elsewhere := kafkatest.Apache(t) // the election would cut Kafka's own offsets too
	command := build(t, "offsetstore", "../../cmd/offsetstore", ".")
	cluster := kafkatest.StartCluster(t, 2)
	topic := elsewhere.Name("orders")
	elsewhere.Create(topic, 1)
	cluster.Create(topic, 1)
	readers := newCutReaders(t, cluster, elsewhere, topic)
	readAll := func(from, to int64) {
		runs := make([]*run, len(readers))
		for i, r := range readers {
			runs[i] = r.begin()
		}
		for i, r := range readers {
			r.finish(runs[i], from, to)
		}
	}

	cluster.Fill(topic, 0, 30)
	readAll(0, 30)
	cluster.AwaitInSync(2, topic, "__consumer_offsets")
	first := cluster.Leader(topic, 0)
	cluster.Stop(first)
	cluster.Fill(topic, 0, 10)
	t.Run("describe after an ordinary change of leader", func(t *testing.T) {
		out, warnings := readers[0].in(t).command(command, "describe", "--format", "csv")
		assert.Contains(t, out, ",0,30,0,40,10,ok\n")
		assert.Empty(t, warnings)
	})
	readAll(30, 40) // no false alarm

	regrown := make(chan struct{})
	for _, r := range readers {
		if r.how == "moving" {
			r.handOver(regrown)
		}
	}
	cluster.Kill(1 - first)
	cluster.Start(first)
	cluster.ElectUnclean(first, topic, "__consumer_offsets")
	cluster.Fill(topic, 0, 25)
	require.EqualValues(t, 55, cluster.Ends(topic)[0])
	close(regrown)

	t.Run("after the cut", func(t *testing.T) {
		for _, r := range readers {
			t.Run(r.name, func(t *testing.T) {
				t.Parallel()
				r.in(t).checkCut(command)
			})
		}
	})
}

// cutReader is one consumer's settings and store.
type cutReader struct {
	*scene
	name, how string
	dir       string // of a FileStore
	heir      *run   // the member to which the partition is moving
}

func newCutReaders(t *testing.T, cluster *kafkatest.Cluster, elsewhere *kafkatest.Broker, topic string) (readers []*cutReader) {
	for _, c := range clients {
		for _, kind := range []string{"file", "journal", "memory", "kafka", "sqlite", "postgres"} {
			ways := []string{"alone"}
			if kind == "sqlite" || kind == "postgres" {
				ways = append(ways, "alone-tx", "moving", "group-tx")
			}
			if kind == "postgres" && os.Getenv("OFFSETSTORE_TEST_POSTGRES") == "" {
				t.Run(c.name+"-postgres", func(t *testing.T) { pgtest.DSN(t) }) // says what is missing
				continue
			}
			for _, how := range ways {
				r := &cutReader{scene: newScene(t, c, cluster.Broker), name: c.name + "-" + kind + "-" + how, how: how}
				r.topic, r.group = topic, elsewhere.Name(r.name)
				r.cfg.Broker, r.cfg.Topics = cluster.Seeds(), []string{topic}
				if !strings.HasPrefix(how, "alone") {
					r.cfg.Group, r.cfg.SessionTimeout = r.group, 10*time.Second
				}
				r.useStore(kind, elsewhere)
				readers = append(readers, r)
			}
		}
	}
	return readers
}

func (r *cutReader) useStore(kind string, elsewhere *kafkatest.Broker) {
	var err error
	switch kind {
	case "file":
		r.dir = r.useFileStore()
	case "journal":
		r.store.Store, err = journal.Open(r.TempDir())
		require.NoError(r, err)
		r.Cleanup(func() { assert.NoError(r, r.store.Close()) })
	case "kafka":
		client := elsewhere.Client()
		r.Cleanup(client.Close)
		r.store.Store, err = franzstore.NewStore(client, r.group)
	case "sqlite":
		r.useSQLite()
	case "postgres":
		r.usePostgres()
		r.db.SetMaxOpenConns(2) // a dozen pools share the server
	}
	require.NoError(r, err)
}

// in returns a copy that reports to a subtest.
func (r *cutReader) in(t *testing.T) *cutReader {
	reader, s := *r, *r.scene
	reader.scene, s.T = &s, t
	return &reader
}

func (r *cutReader) begin() *run {
	if !strings.HasSuffix(r.how, "-tx") {
		return r.start(nil)
	}
	cfg := r.cfg
	return r.launch(func(ctx context.Context, run *run) error {
		return r.client.consumeTx(ctx, r.sql, cfg, func(ctx context.Context, _ *sql.Tx, batch []record) error {
			for _, rec := range batch {
				_ = run.deliver(ctx, nil, rec) // only a handler fails
			}
			return nil
		})
	})
}

func (r *cutReader) finish(run *run, from, to int64) {
	r.Helper()
	run.until(r.name+" has caught up", func() bool { return r.stored(0) == to })
	run.stop()
	require.Equal(r, span(from, to), run.offsets(0), r.name)
}

// handOver moves the partition from one running member to another, whose claim does
// not get through until the log has grown again.
func (r *cutReader) handOver(regrown <-chan struct{}) {
	claims := &r.store.claims
	before := claims.count.Load()
	owner := r.start(nil)
	owner.until(r.name+" has an owner", func() bool { return claims.count.Load() > before })
	hold := func(ctx context.Context) error { return await(ctx, regrown) }
	claims.before.Store(&hold)
	r.heir = r.start(nil)
	owner.stop()
	r.heir.until(r.name+" has moved", func() bool {
		_, settled := r.broker.Settled(r.group, 1, 1)
		return settled
	})
}

func (r *cutReader) checkCut(command string) {
	stale, err := r.store.Get(r.Context(), r.topic, 0)
	require.NoError(r, err)
	require.EqualValues(r, 40, stale.Epoch.Offset)
	restore := func() { require.NoError(r, r.store.Commit(r.Context(), *stale)) }

	refused := r.heir
	if refused == nil {
		refused = r.begin()
	}
	refused.scene = r.scene
	require.ErrorIs(r, refused.wait(), checkpoint.ErrOutOfRange)
	assert.ErrorContains(r, refused.err, "cut at offset 30")
	assert.ErrorContains(r, refused.err, "save offset 30 to resume at the cut, or set OnOutOfRange")
	assert.Empty(r, refused.handled())
	kept, err := r.store.Get(r.Context(), r.topic, 0)
	require.NoError(r, err)
	assert.Equal(r, stale, kept)

	for _, policy := range []checkpoint.Reset{checkpoint.Earliest, checkpoint.Latest} {
		restore()
		r.cfg.Checkpoint.OnOutOfRange = policy
		r.finish(r.begin(), 30, 55)
	}
	r.cfg.Checkpoint.OnOutOfRange = 0

	moved := *stale
	moved.Offset = 42
	require.NoError(r, r.store.Commit(r.Context(), moved))
	r.finish(r.begin(), 42, 55)
	if r.dir == "" {
		return
	}

	restore()
	path := filepath.Join(r.dir, r.topic, "0.offset")
	whole, err := os.ReadFile(path)
	require.NoError(r, err)
	_, rest, _ := strings.Cut(string(whole), "\n")
	for _, text := range []string{"42\n", "42\n" + rest} {
		require.NoError(r, os.WriteFile(path, []byte(text), 0o666))
		r.finish(r.begin(), 42, 55)
	}

	restore()
	require.NoError(r, r.store.Close()) // or the command would not change it
	out, warnings := r.command(command, "describe", "--format", "csv")
	assert.Contains(r, out, ",0,40,0,55,25,out-of-range\n")
	assert.Contains(r, warnings, "cut at offset 30")
	r.command(command, "reset", "--topic", r.topic, "--to-current", "--execute")
	reopened, err := offsetstore.NewFileStore(r.dir)
	require.NoError(r, err)
	defer reopened.Close()
	r.store.Store = reopened
	r.finish(r.begin(), 30, 55)
}

func (r *cutReader) command(program string, args ...string) (stdout, stderr string) {
	var messages bytes.Buffer
	cmd := exec.CommandContext(r.Context(), program, append(args, "--store", r.dir, "--bootstrap-server", r.cfg.Broker)...)
	cmd.Stderr = &messages
	out, err := cmd.Output()
	require.NoError(r, err, "%s", &messages)
	return string(out), messages.String()
}
