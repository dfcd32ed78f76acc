package kafkastore

import (
	"context"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
	"github.com/offsetstore/offsetstore/franzstore"
	"github.com/offsetstore/offsetstore/storetest"
)

func connect(t *testing.T, broker *kafkatest.Broker, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(broker.Addr))...)
	require.NoError(t, err)
	t.Cleanup(client.Close)
	return client
}

func start(t *testing.T) (*kafkatest.Broker, *franzstore.Store) {
	broker := kafkatest.Start(t)
	broker.Create("orders", 2)
	store, err := franzstore.NewStore(connect(t, broker), "billing")
	require.NoError(t, err)
	return broker, store
}

func TestConformance(t *testing.T) {
	for name, versions := range map[string]*kversion.Versions{"topics by ID": kversion.Tip(), "topics by name": kversion.V2_8_0()} {
		t.Run(name, func(t *testing.T) {
			broker := kafkatest.Start(t)
			for _, topic := range []string{"orders", "orders1", "Payments"} {
				broker.Create(topic, 16)
			}
			client := connect(t, broker, kgo.MaxVersions(versions))
			storetest.Run(t, func(dir string) (offsetstore.OffsetStore, error) {
				return franzstore.NewStore(client, filepath.Base(dir))
			}, storetest.NoTopicID())
		})
	}
}

func TestAPartitionsErrorInsideAResponseIsAnError(t *testing.T) {
	broker, store := start(t)
	err := store.Commit(t.Context(),
		offsetstore.Position{Topic: "orders", Partition: 0, Offset: 5},
		offsetstore.Position{Topic: "orders", Partition: 9, Offset: 6},
		offsetstore.Position{Topic: "missing", Offset: 7})
	assert.ErrorContains(t, err, `"orders" partition 9`)
	assert.ErrorContains(t, err, `"missing" partition 0`)
	assert.NotContains(t, err.Error(), `"orders" partition 0`)

	broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetFetch}, Topic: "orders", Err: kerr.TopicAuthorizationFailed})
	stored, err := store.Load("orders", 0)
	assert.Nil(t, stored)
	assert.ErrorIs(t, err, kerr.TopicAuthorizationFailed)
}

func TestAnActiveGroupRefusesWrites(t *testing.T) {
	broker, store := start(t)
	require.NoError(t, store.Save("orders", 0, 0))
	joined := make(chan struct{})
	connect(t, broker, kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { close(joined) }))
	<-joined

	assert.ErrorIs(t, store.Save("orders", 0, 9), offsetstore.ErrLocked)
	assert.ErrorIs(t, store.Delete(t.Context(), "orders", 0), offsetstore.ErrLocked)
	got, err := store.List(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []offsetstore.Position{{Topic: "orders"}}, got)
}
