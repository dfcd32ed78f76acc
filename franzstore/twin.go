package franzstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
)

// Connector stands for another library's client. It is for adapters, and must be
// comparable: equal ones share their connections.
type Connector interface {
	// Connect returns a client that connects as the other does.
	Connect() (*kgo.Client, error)
	// Ask runs a question within the other's limits, and puts its error in the other's terms.
	Ask(ctx context.Context, question func(context.Context) error) error
}

// BoundsThrough is [Bounds] for a Connector. Its connections close 5 s after their last use.
func BoundsThrough(c Connector, topic string, partition int32) checkpoint.BoundsFunc {
	log := twinLog{of: c, topic: topic, partition: partition}
	return func(ctx context.Context) (found checkpoint.Bounds, err error) {
		err = log.ask(ctx, func(_ context.Context, now checkpoint.Bounds) error {
			found = now
			if found.Markers = log; now.Epochs != nil {
				found.Epochs = twinEpochs{log, now.TopicID}
			}
			return nil
		})
		return found, err
	}
}

type twinLog struct {
	of        Connector
	topic     string
	partition int32
}

// ask gives use the bounds, whose Epochs and Markers work until it returns.
func (l twinLog) ask(ctx context.Context, use func(context.Context, checkpoint.Bounds) error) error {
	return l.of.Ask(ctx, func(ctx context.Context) error {
		twin, err := borrowTwin(l.of)
		if err != nil {
			return err
		}
		defer twin.giveBack()
		now, err := Bounds(twin.client, l.topic, l.partition)(ctx)
		if err != nil {
			return err
		}
		return use(ctx, now)
	})
}

// Pass implements checkpoint.Bounds.Markers.
func (l twinLog) Pass(ctx context.Context, from offsetstore.Position) (to offsetstore.Position, err error) {
	err = l.ask(ctx, func(ctx context.Context, now checkpoint.Bounds) (err error) {
		to, err = now.Markers.Pass(ctx, from)
		return err
	})
	return to, err
}

// twinEpochs finds the leader again, since the connections that gave the bounds may have closed.
type twinEpochs struct {
	log     twinLog
	topicID string
}

// EndOf implements checkpoint.Bounds.Epochs.
func (e twinEpochs) EndOf(ctx context.Context, epoch int32) (end int64, err error) {
	err = e.log.ask(ctx, func(ctx context.Context, now checkpoint.Bounds) (err error) {
		if now.TopicID != e.topicID || now.Epochs == nil {
			return errors.New("the topic's ID or its leader has changed since its bounds were taken")
		}
		end, err = now.Epochs.EndOf(ctx, epoch)
		return err
	})
	return end, err
}

// twin is a Connector's franz-go client. The other client tells nobody when it is closed,
// so a twin closes once nobody has used it for twinIdleTime.
type twin struct {
	client *kgo.Client
	idle   *time.Timer
	users  int // under the lock of twins
}

// twinIdleTime is well above the second between a watched log's questions.
const twinIdleTime = 5 * time.Second

var twins = struct {
	sync.Mutex
	of map[Connector]*twin
}{of: map[Connector]*twin{}}

// borrowTwin returns a twin that stays open until giveBack.
func borrowTwin(of Connector) (*twin, error) {
	twins.Lock()
	defer twins.Unlock()
	if twins.of[of] == nil {
		client, err := of.Connect()
		if err != nil {
			return nil, err
		}
		twins.of[of] = &twin{client: client, idle: time.AfterFunc(twinIdleTime, func() { closeIdleTwin(of) })}
	}
	twins.of[of].users++
	return twins.of[of], nil
}

func (t *twin) giveBack() {
	twins.Lock()
	defer twins.Unlock()
	t.users--
	t.idle.Reset(twinIdleTime)
}

// closeIdleTwin leaves one that is in use, whose giveBack sets the timer again.
func closeIdleTwin(of Connector) {
	twins.Lock()
	defer twins.Unlock()
	if t := twins.of[of]; t != nil && t.users == 0 {
		delete(twins.of, of)
		go t.client.Close() // without the lock, since it waits for the client's goroutines
	}
}
