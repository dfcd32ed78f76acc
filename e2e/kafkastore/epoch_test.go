package kafkastore

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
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

func TestProtocolWithoutEpochsLeavesThemUnknown(t *testing.T) {
	broker, current := start(t)
	require.NoError(t, current.Commit(t.Context(), offsetstore.Position{Topic: "orders", Offset: 40, Epoch: offsetstore.Epoch{Number: 3, Offset: 40}}))
	old, err := franzstore.NewStore(connect(t, broker, kgo.MaxVersions(kversion.V2_0_0())), "billing")
	require.NoError(t, err)
	got, err := old.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []offsetstore.Position{{Topic: "orders", Offset: 40}}, got)
}

func TestAnEpochThatIsOlderThanItsRecordIsBelievedOnlyFromOurConsumer(t *testing.T) {
	broker, store := start(t)
	broker.Fill("orders", 0, 10)
	broker.ShufflePartitionLeaders()
	broker.Fill("orders", 0, 30)
	inEpoch0 := offsetstore.Position{Topic: "orders", Offset: 40, Metadata: "mine", Epoch: offsetstore.Epoch{Offset: 40}}
	require.NoError(t, store.Commit(t.Context(), inEpoch0)) // as kafka-go does, whatever the record's epoch
	got, err := store.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []offsetstore.Position{{Topic: "orders", Offset: 40, Metadata: "mine"}}, got)

	cp, err := checkpoint.New(store, checkpoint.Config{})
	require.NoError(t, err)
	part, err := cp.Assign(t.Context(), "orders", 0, nil)
	require.NoError(t, err)
	part.NoteEpoch(40, 0)
	require.NoError(t, errors.Join(part.Mark(41, "mine"), cp.Close(t.Context())))
	got, err = store.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []offsetstore.Position{{Topic: "orders", Offset: 41, Metadata: "mine", Epoch: offsetstore.Epoch{Offset: 41}}}, got)
}
