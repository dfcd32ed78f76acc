package kafkatest

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// Cluster is a test's own Apache Kafka: brokers numbered from 0, each topic on all
// of them, and a controller that stays up. Addr is broker 0.
type Cluster struct {
	*Broker
	nodes []*node
}

// StartCluster runs so many brokers, of which all but one must have a record
// before it counts as written.
func StartCluster(t testing.TB, brokers int) *Cluster {
	const controllerID = 100
	controller := freeAddr()
	common := []string{
		fmt.Sprintf("controller.quorum.voters=%d@%s", controllerID, controller),
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
		fmt.Sprint("default.replication.factor=", brokers),
		fmt.Sprint("offsets.topic.replication.factor=", brokers),
		fmt.Sprint("min.insync.replicas=", brokers-1),
	}
	launch := func(settings ...string) *node {
		n := newNode(t, append(settings, common...))
		n.start()
		return n
	}
	launch("process.roles=controller", fmt.Sprint("node.id=", controllerID), "listeners=CONTROLLER://"+controller)
	c := &Cluster{Broker: &Broker{t: t}}
	for id := range brokers {
		addr := freeAddr()
		c.seeds = append(c.seeds, addr)
		c.nodes = append(c.nodes, launch("process.roles=broker", fmt.Sprint("node.id=", id), "listeners=PLAINTEXT://"+addr))
	}
	for _, n := range c.nodes {
		n.awaitStart()
	}
	c.Addr = c.seeds[0]
	return c
}

// Stop shuts a broker down in good order.
func (c *Cluster) Stop(id int32) { c.nodes[id].stop(syscall.SIGTERM) }

// Kill is kill -9.
func (c *Cluster) Kill(id int32) { c.nodes[id].stop(os.Kill) }

// Start brings a broker back.
func (c *Cluster) Start(id int32) {
	c.nodes[id].start()
	c.nodes[id].awaitStart()
}

// AwaitInSync waits until so many replicas of each partition of the topics are in sync.
func (c *Cluster) AwaitInSync(replicas int, topics ...string) {
	for _, topic := range topics {
		c.await("the replicas are in sync", func() bool {
			partitions := c.Describe(topic).Partitions
			return len(partitions) > 0 && !slices.ContainsFunc(partitions, func(p kmsg.MetadataResponseTopicPartition) bool {
				return len(p.ISR) != replicas
			})
		})
	}
}

// Leader returns the broker that leads a partition, or -1.
func (c *Cluster) Leader(topic string, partition int32) int32 {
	for _, p := range c.Describe(topic).Partitions {
		if p.Partition == partition {
			return p.Leader
		}
	}
	return -1
}

// Seeds returns every broker's address, with commas between them.
func (c *Cluster) Seeds() string { return strings.Join(c.seeds, ",") }

// ElectUnclean makes a broker the leader of the topics' partition 0, which must have
// no other replica alive. The records that it has not copied are lost.
func (c *Cluster) ElectUnclean(id int32, topics ...string) {
	for _, topic := range topics {
		c.await("a replica that is behind leads", func() bool {
			c.Admin(func(admin *kadm.Client) error {
				// The controller refuses until it has heard from the broker.
				_, _ = admin.ElectLeaders(c.t.Context(), kadm.ElectLiveReplica, kadm.TopicsSet{topic: {0: {}}})
				return nil
			})
			return c.Leader(topic, 0) == id
		})
	}
}

// Coordinator returns the broker that coordinates a group.
func (c *Cluster) Coordinator(group string) (id int32) {
	c.Admin(func(admin *kadm.Client) error {
		found := admin.FindGroupCoordinators(c.t.Context(), group)[group]
		id = found.NodeID
		return found.Err
	})
	return id
}
