package kafkatest

import (
	"errors"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// fake is what only kfake can do.
type fake struct {
	*kfake.Cluster

	t     testing.TB
	ports []int
	dir   string

	refusal  atomic.Pointer[func()] // while set, it is told of each fetch, which fails
	changing atomic.Bool            // while set, the logs' bounds are not told either
}

// Start runs a kfake broker that keeps its logs in memory.
func Start(t testing.TB) *Broker { return start(t, "", 1) }

// StartThree is [Start] with three brokers.
func StartThree(t testing.TB) *Broker { return start(t, "", 3) }

// StartOnDisk runs a kfake broker whose logs outlast Close and Restart.
func StartOnDisk(t testing.TB) *Broker { return start(t, t.TempDir(), 1) }

func start(t testing.TB, dir string, nodes int) *Broker {
	f := &fake{t: t, dir: dir, ports: make([]int, nodes)}
	f.open()
	addrs := f.ListenAddrs()
	for i, addr := range addrs {
		f.ports[i] = int(netip.MustParseAddrPort(addr).Port())
	}
	t.Cleanup(func() { f.Close() }) // not f.Close, which would bind the first cluster
	return &Broker{fake: f, t: t, Addr: addrs[0], seeds: addrs}
}

func (f *fake) open() {
	cluster, err := kfake.NewCluster(kfake.Ports(f.ports...), kfake.DataDir(f.dir), kfake.GroupMinSessionTimeout(time.Second),
		kfake.BrokerConfigs(map[string]string{"group.consumer.heartbeat.interval.ms": "200"}))
	require.NoError(f.t, err)
	f.Cluster = cluster
	cluster.ControlKey(kmsg.Fetch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		tell := f.refusal.Load()
		if tell == nil {
			return nil, nil, false
		}
		cluster.KeepControl()
		(*tell)()
		return nil, errors.New("fetches are refused"), true
	})
	// kfake cannot say where an epoch ends while the next one has no record.
	cluster.ControlKey(kmsg.OffsetForLeaderEpoch.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		tell := f.refusal.Load()
		if tell == nil {
			return nil, nil, false
		}
		(*tell)() // a consumer that asks this is not fetching
		return nil, errors.New("epochs are refused"), true
	})
	// A consumer whose fetch fails checks the log's bounds, and would see half a change.
	cluster.ControlKey(kmsg.ListOffsets.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		cluster.KeepControl()
		if !f.changing.Load() {
			return nil, nil, false
		}
		return nil, errors.New("bounds are refused"), true
	})
}

// Restart closes the broker if it is running, and starts it on the same port.
func (f *fake) Restart() {
	f.Close()
	f.open()
}

// Backup copies the logs of a broker on disk. restore restarts the broker from
// the copy: the topics keep their IDs and lose their later records.
func (f *fake) Backup() (restore func()) {
	backup := f.t.TempDir()
	f.Close()
	require.NoError(f.t, os.CopyFS(backup, os.DirFS(f.dir)))
	f.open()
	return func() {
		f.dir = backup
		f.Restart()
	}
}

// WithoutFetches runs change while the one running consumer cannot fetch, so
// that it sees only the result.
func (f *fake) WithoutFetches(change func()) {
	refused := make(chan struct{})
	tell := sync.OnceFunc(func() { close(refused) })
	f.refusal.Store(&tell)
	defer f.refusal.Store(nil)
	// A new fetch shows that none is still waiting for records.
	select {
	case <-refused:
	case <-time.After(time.Minute):
		f.t.Fatal("no consumer is fetching")
	}
	f.changing.Store(true)
	defer f.changing.Store(false)
	change()
}

// RefuseJoins tells everyone who joins a group to try later, until the fault is
// removed.
func (f *fake) RefuseJoins() *kfake.FaultHandle {
	return f.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.JoinGroup}, Err: kerr.CoordinatorLoadInProgress, Count: -1})
}

// HoldStaleHeartbeats keeps those who are no longer members of a group from
// finding out, by not answering their heartbeats until release is called.
func (f *fake) HoldStaleHeartbeats(group string) (release func()) {
	members := f.GroupInfo(group).Members
	released := make(chan struct{})
	f.ControlKey(kmsg.Heartbeat.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		select {
		case <-released:
			return nil, nil, false
		default:
		}
		id := req.(*kmsg.HeartbeatRequest).MemberID
		if !slices.ContainsFunc(members, func(m kfake.GroupMember) bool { return m.MemberID == id }) {
			f.SleepControl(func() {
				select {
				case <-released:
				case <-f.t.Context().Done():
				}
			})
		}
		return nil, nil, false
	})
	return func() { close(released) }
}
