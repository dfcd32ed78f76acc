package franzstore

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

// idleConnector's clients are asked nothing, and so never dial.
type idleConnector struct{}

func (idleConnector) Connect() (*kgo.Client, error) { return kgo.NewClient(kgo.DisableClientMetrics()) }

func (idleConnector) Ask(ctx context.Context, question func(context.Context) error) error {
	return question(ctx)
}

func TestATwinIsSharedAndClosesOnlyWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		borrow := func() *twin {
			borrowed, err := borrowTwin(idleConnector{})
			require.NoError(t, err)
			return borrowed
		}
		first := borrow()
		borrow().giveBack()
		time.Sleep(2 * twinIdleTime)
		first.giveBack()
		for range 3 {
			time.Sleep(twinIdleTime - time.Second)
			require.Same(t, first, borrow())
			first.giveBack()
		}
		require.NoError(t, first.client.Context().Err())

		time.Sleep(twinIdleTime + time.Second)
		require.Error(t, first.client.Context().Err())
		second := borrow()
		require.NoError(t, second.client.Context().Err())
		second.giveBack()
		time.Sleep(twinIdleTime + time.Second)
	})
}
