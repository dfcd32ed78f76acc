package kafkagostore

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
)

// twin is a franz-go client that connects as a kafka.Client does. That one has no
// Close to follow, so a twin closes once nobody has used it for twinIdleTime.
type twin struct {
	client *kgo.Client
	idle   *time.Timer
	users  int // under the lock of twins
}

// twinIdleTime is well above the second between a Monitor's questions.
const twinIdleTime = 5 * time.Second

var twins = struct {
	sync.Mutex
	of map[*kafka.Client]*twin
}{of: map[*kafka.Client]*twin{}}

// borrowTwin returns a twin that stays open until giveBack.
func borrowTwin(of *kafka.Client) (*twin, error) {
	twins.Lock()
	defer twins.Unlock()
	if twins.of[of] == nil {
		client, err := newClientLike(of)
		if err != nil {
			return nil, invalid(err.Error())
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
func closeIdleTwin(of *kafka.Client) {
	twins.Lock()
	defer twins.Unlock()
	if t := twins.of[of]; t != nil && t.users == 0 {
		delete(twins.of, of)
		go t.client.Close() // without the lock, since it waits for the client's goroutines
	}
}

func newClientLike(client *kafka.Client) (*kgo.Client, error) {
	cfg, err := connectionOf(client)
	if err != nil {
		return nil, err
	}
	opts, err := clientOptions(context.Background(), cfg, slog.Default())
	if err != nil {
		return nil, err
	}
	return kgo.NewClient(opts...)
}
