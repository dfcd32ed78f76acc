package kafkastore

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/franzstore"
)

func TestEpochIsTheCommitsLeaderEpoch(t *testing.T) {
	for name, start := range map[string]func(testing.TB) *kafkatest.Broker{"kfake": kafkatest.Start, "apache": kafkatest.Apache} {
		t.Run(name, func(t *testing.T) {
			broker := start(t)
			topic, group := broker.Name("orders"), broker.Name("billing")
			broker.Create(topic, 1)
			client := connect(t, broker)
			store, err := franzstore.NewStore(client, group)
			require.NoError(t, err)
			for _, c := range []struct {
				offset  int64
				epoch   offsetstore.Epoch
				inKafka int32
			}{
				{40, offsetstore.Epoch{Number: 3, Offset: 40}, 3},
				{40, offsetstore.Epoch{}, -1},
				{40, offsetstore.Epoch{Number: 0, Offset: 40}, 0},
				{41, offsetstore.Epoch{Number: 3, Offset: 40}, -1},
				{40, offsetstore.Epoch{Number: -2, Offset: 40}, -1},
				{0, offsetstore.Epoch{}, -1},
			} {
				p := offsetstore.Position{Topic: topic, Offset: c.offset, Epoch: c.epoch}
				require.NoError(t, store.Commit(t.Context(), p))
				committed, err := kadm.NewClient(client).FetchOffsets(t.Context(), group)
				require.NoError(t, err)
				assert.Equal(t, c.inKafka, committed[topic][0].LeaderEpoch, "%+v", c)

				if c.inKafka < 0 {
					p.Epoch = offsetstore.Epoch{}
				}
				got, err := store.Get(t.Context(), topic, 0)
				require.NoError(t, err)
				assert.Equal(t, &p, got)
			}
		})
	}
}

func TestAnEpochThatAnotherClientCommittedIsNotBelieved(t *testing.T) {
	broker, store := start(t)
	var offsets kadm.Offsets
	offsets.AddOffset("orders", 0, 40, 0) // as kafka-go does, whatever the record's epoch
	require.NoError(t, kadm.NewClient(connect(t, broker)).CommitAllOffsets(t.Context(), "billing", offsets))
	got, err := store.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []offsetstore.Position{{Topic: "orders", Offset: 40}}, got)
}
