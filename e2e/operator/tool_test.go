//go:build linux

package operator

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

// twins is two groups with the same offsets: one for Kafka's tool, and one for ours.
type twins struct {
	*testing.T
	broker                      *kafkatest.Broker
	orders, audit, theirs, ours string
}

// newTwins makes logs of 20 records, which are an hour apart and end half an hour ago.
// orders:0 starts at 5, and orders:3 is empty.
func newTwins(t *testing.T) *twins {
	b := kafkatest.Apache(t)
	w := &twins{t, b, b.Name("orders"), b.Name("audit"), b.Name("theirs"), b.Name("ours")}
	b.Create(w.orders, 4)
	b.Create(w.audit, 1)
	records := slices.Concat(kafkatest.Records(w.orders, 0, 20), kafkatest.Records(w.orders, 1, 20), kafkatest.Records(w.orders, 2, 20), kafkatest.Records(w.audit, 0, 20))
	for i, r := range records {
		r.Timestamp = time.Now().Add(-time.Duration(19-i%20)*time.Hour - 30*time.Minute)
	}
	b.Produce(records...)
	b.Trim(w.orders, 0, 5)
	return w
}

// restart gives both groups offsets with metadata. Unless whole, orders:2 and 3 have none.
func (w *twins) restart(whole bool) {
	var offsets kadm.Offsets
	for partition, at := range []int64{8, 15, 1, 0} {
		if whole || partition < 2 {
			offsets.Add(kadm.Offset{Topic: w.orders, Partition: int32(partition), At: at, LeaderEpoch: -1, Metadata: "state"})
		}
	}
	offsets.Add(kadm.Offset{Topic: w.audit, At: 3, LeaderEpoch: -1, Metadata: "state"})
	w.broker.Admin(func(admin *kadm.Client) error {
		for _, group := range []string{w.theirs, w.ours} {
			_, _ = admin.DeleteGroup(w.Context(), group) // it is not there at first
			if err := admin.CommitAllOffsets(w.Context(), group, offsets); err != nil {
				return err
			}
		}
		return nil
	})
}

func (w *twins) offsets(group string) (lines []string) {
	w.broker.Admin(func(admin *kadm.Client) error {
		offsets, err := admin.FetchOffsets(w.Context(), group)
		for _, o := range offsets.Sorted() {
			lines = append(lines, fmt.Sprintf("%s:%d=%d %q", o.Topic, o.Partition, o.At, o.Metadata))
		}
		return err
	})
	return lines
}

func (w *twins) args(group string, args []string) []string {
	return append([]string{"--bootstrap-server", "PLAINTEXT://" + w.broker.Addr, "--group", group}, args...)
}

func (w *twins) kafkas(args ...string) string {
	const class = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
	r := try(kafkatest.Java(w, append([]string{"-XX:TieredStopAtLevel=1", class}, w.args(w.theirs, args)...)...))
	require.NoError(w, r.err, r.stderr)
	require.NotContains(w, r.stdout, "Error:")
	return r.stdout
}

func (w *twins) own(args ...string) string { return must(w.T, command, w.args(w.ours, args)...).stdout }

func (w *twins) requireAlike(args ...string) {
	w.Helper()
	w.kafkas(args...)
	w.own(args...)
	assert.Equal(w, w.offsets(w.theirs), w.offsets(w.ours), "%q", args)
}

func (w *twins) save(text string) (path string) {
	path = filepath.Join(w.TempDir(), "offsets.csv")
	require.NoError(w, os.WriteFile(path, []byte(text), 0o666))
	return path
}

func TestEveryResetEndsWhereKafkasToolDoes(t *testing.T) {
	w := newTwins(t)
	at := func(ago time.Duration, layout string) string {
		return time.Now().Add(-ago).In(time.FixedZone("", 8*3600)).Format("2006-01-02T15:04:05.000" + layout)
	}
	scopes := [][]string{{"--all-topics"}, {"--topic", w.orders}, {"--topic", w.orders + ":0,2", "--topic", w.audit}}
	for _, scenario := range [][]string{
		{"--to-earliest"}, {"--to-latest"}, {"--to-current"}, {"--to-offset", "3"}, {"--shift-by", "7"},
		{"--to-datetime", at(10*time.Hour, "-07:00")}, {"--by-duration", "PT17H"},
	} {
		for _, scope := range scopes {
			w.restart(scenario[0] == "--shift-by")
			w.requireAlike(slices.Concat([]string{"--reset-offsets", "--execute"}, scenario, scope)...)
		}
	}
	for _, args := range [][]string{
		{"--reset-offsets", "--execute", "--all-topics", "--shift-by", "-6"},
		{"--reset-offsets", "--execute", "--all-topics", "--to-datetime", at(9*time.Hour, "")}, // local time, read as UTC
		{"--reset-offsets", "--execute", "--from-file", w.save(w.orders + ",0,2\n" + w.orders + ",2,99\n" + w.audit + ",0,11\n")},
		{"--reset-offsets", "--dry-run", "--all-topics", "--to-latest"},
		{"--delete-offsets", "--topic", w.orders + ":1"},
		{"--delete-offsets", "--topic", w.orders},
	} {
		w.restart(false)
		w.requireAlike(args...)
	}
}

func TestEachToolReadsWhatTheOtherWrites(t *testing.T) {
	w := newTwins(t)
	plan := []string{"--reset-offsets", "--all-topics", "--shift-by", "2", "--export", "--dry-run"}
	w.restart(true)
	before, fromKafkas, fromOwn := w.offsets(w.ours), w.save(w.kafkas(plan...)), w.save(w.own(plan...))
	w.own("--reset-offsets", "--execute", "--from-file", fromKafkas)
	w.kafkas("--reset-offsets", "--execute", "--from-file", fromOwn)
	assert.Equal(t, w.offsets(w.theirs), w.offsets(w.ours))
	assert.NotEqual(t, before, w.offsets(w.ours))

	w.own("reset", "--all-topics", "--to-offset", "9", "--execute")
	w.kafkas("--reset-offsets", "--execute", "--from-file", w.save(w.own("export")))
	assert.Equal(t, w.offsets(w.theirs), w.offsets(w.ours))

	// With a member, --describe also has rows with no offset.
	w.restart(false)
	want := w.own("export")
	imports := func(describe ...string) {
		store := filepath.Join(t.TempDir(), "offsets")
		must(t, command, "--store", store, "import", w.save(w.kafkas(describe...)), "--execute")
		assert.Equal(t, want, must(t, command, "--store", store, "export").stdout)
	}
	imports("--describe")
	w.join(w.theirs)
	imports("--describe")
	imports("--describe", "--verbose")
}

func (w *twins) join(group string, opts ...kgo.Opt) {
	member := w.broker.Client(append(opts, kgo.ConsumerGroup(group), kgo.ConsumeTopics(w.orders), kgo.DisableAutoCommit())...)
	w.Cleanup(member.Close)
	require.Eventually(w, func() bool {
		_, settled := w.broker.Settled(group, 1, 4)
		return settled
	}, time.Minute, 100*time.Millisecond)
}

func TestMembersAndStatesAreThoseOfKafkasTool(t *testing.T) {
	for _, protocol := range slices.Sorted(maps.Keys(protocols)) {
		t.Run(protocol, func(t *testing.T) {
			w := newTwins(t)
			w.ours = w.theirs
			w.join(w.ours, protocols[protocol]...)
			for _, args := range [][]string{{"--describe", "--state"}, {"--describe", "--members", "--verbose"}} {
				theirs := strings.Fields(w.kafkas(args...))
				_, row, _ := strings.Cut(w.own(args...), "\n")
				require.NotEmpty(t, row)
				assert.Subset(t, theirs, strings.Fields(row))
			}
			assert.Contains(t, strings.Fields(must(t, command, "--bootstrap-server", w.broker.Addr, "--list", "--state", "stable").stdout), w.ours)
		})
	}
}

var protocols = map[string][]kgo.Opt{"classic": nil, "new": {kgo.ServerSideBalancer()}}
