//go:build unix

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore/examples/kafka/internal/demo"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunChild(map[string]func([]string) error{"cache": func(args []string) error {
		cfg := configOf(args[1], args[2])
		cfg.Checkpoint.Interval = time.Millisecond // so that most kills meet a snapshot
		return (&cache{dir: args[0]}).follow(context.Background(), cfg)
	}})
	m.Run()
}

func configOf(broker, topic string) franzstore.Config {
	return franzstore.Config{Topics: []string{topic}, Client: []kgo.Opt{kgo.SeedBrokers(broker)}}
}

func TestTheSecondStartReadsOnlyWhatIsNew(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), "", &out))
	assert.Equal(t, "Ready after 4 records: map[jam:4 milk:2 tea:5]\nReady after 2 records: map[milk:1 tea:5]\n", out.String())
}

func TestTheTableIsRightAfterKills(t *testing.T) {
	topic, err := demo.NewCompactedTopic(t.Context(), "")
	require.NoError(t, err)
	defer topic.Close()
	dir, rng, want := t.TempDir(), rand.New(rand.NewPCG(1, 2)), map[string]string{}
	for range 10 {
		child := testenv.Child(t, "cache", dir, topic.Brokers[0], topic.Name)
		require.NoError(t, child.Start())
		before := readSnapshots(dir)
		for left, began := rng.IntN(200), time.Now(); left >= 0; {
			item, value := fmt.Sprint(rng.IntN(500)), strings.Repeat("1", rng.IntN(5))
			if want[item] = value; value == "" {
				delete(want, item)
			}
			require.NoError(t, topic.Produce(t.Context(), price(item, value)))
			if readSnapshots(dir) != before { // the child is at work
				left--
			}
			require.Less(t, time.Since(began), time.Minute)
		}
		require.NoError(t, child.Process.Kill())
		require.ErrorContains(t, child.Wait(), "killed")
	}
	rows, err := (&cache{dir: dir}).firstAnswer(t.Context(), configOf(topic.Brokers[0], topic.Name))
	require.NoError(t, err)
	assert.Equal(t, want, rows)
}

func readSnapshots(dir string) (all string) {
	for _, name := range []string{"0.snapshot", "1.snapshot"} {
		data, _ := os.ReadFile(filepath.Join(dir, name)) // there is none at first
		all += string(data)
	}
	return all
}
