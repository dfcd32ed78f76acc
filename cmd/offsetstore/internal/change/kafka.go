package change

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/cluster"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/output"
	"github.com/offsetstore/offsetstore/cmd/offsetstore/internal/part"
)

// This file has what is particular to a change of Kafka's own offsets.

// RefuseMirror fails if the group's offsets of any of the topics are only copies of a store's
// positions. No consumer reads those, so a change would move nothing.
func (e Editor) RefuseMirror(ctx context.Context, topics []string) error {
	topic, err := e.firstMirrored(ctx, topics)
	if err != nil || topic == "" {
		return err
	}
	return fmt.Errorf("%s are only a mirror for topic %s: its consumer keeps the positions in a store, and that is the place to change; name it with --store\n"+
		"If that consumer has gone for good, remove the mirror with delete --topic %s", e.Store.Location, topic, topic)
}

// warnIfMirror is for the changes that may be meant to leave a mirror behind.
func (e Editor) warnIfMirror(ctx context.Context, topics []string) {
	if topic, _ := e.firstMirrored(ctx, topics); topic != "" {
		e.Console.Say("warning: these offsets of topic %s are only a mirror; its consumer keeps the positions in a store, and goes on from there", topic)
	}
}

func (e Editor) firstMirrored(ctx context.Context, topics []string) (string, error) {
	if e.Store.Broker == nil {
		return "", nil
	}
	mirrored, err := e.Store.Broker.Mirrored(ctx, e.Store.Group)
	if i := slices.IndexFunc(topics, func(topic string) bool { return mirrored[topic] }); i >= 0 {
		return topics[i], nil
	}
	return "", err
}

// refuseRecreated keeps an earlier topic's offset out of Kafka, where it would
// lose the ID that tells it from a good one.
func (e Editor) refuseRecreated(ctx context.Context, positions []offsetstore.Position) error {
	if e.Store.Broker == nil || !slices.ContainsFunc(positions, func(p offsetstore.Position) bool { return p.TopicID != "" }) {
		return nil
	}
	existing, err := e.Store.Broker.Logs(ctx, topicsOf(positions))
	for _, p := range positions {
		if err == nil && existing.Status(p) == cluster.Recreated {
			err = cluster.EarlierTopic(part.Of(p), "reset or delete it first")
		}
		err = cmp.Or(err, existing.Trouble(part.Of(p)))
	}
	if err == nil {
		e.Console.Say("Kafka keeps no topic IDs, so those are left out.")
	}
	return err
}

func topicsOf(positions []offsetstore.Position) []string {
	topics := map[string]bool{}
	for _, p := range positions {
		topics[p.Topic] = true
	}
	return slices.Sorted(maps.Keys(topics))
}

// warnIfActive tells a dry run what the real one will meet.
func (e Editor) warnIfActive(ctx context.Context) {
	if b := e.Store.Broker; b != nil {
		if g, _ := b.Group(ctx, e.Store.Group); len(g.Members) > 0 {
			e.Console.Say("warning: group %q is active, and Kafka will refuse the change until its members stop", g.Name)
		}
	}
}

// sayWayBack stands in for undo, since Kafka has no history.
func (e Editor) sayWayBack(c change) {
	command := "offsetstore --store " + output.ShellWord("kafka://"+e.Store.Address) + " --group " + output.ShellWord(e.Store.Group)
	if e.ConfigPath != "" {
		command += " --command-config " + output.ShellWord(e.ConfigPath)
	}
	e.Console.Say("Kafka keeps no history. To take this back, run:")
	for _, m := range c.Moves {
		switch {
		case m.OldDamaged:
		case m.Old == nil:
			e.Console.Say("  %s delete --topic=%s", command, m.key())
		case m.Old.Metadata == "" || m.Old.Validate() != nil:
			e.Console.Say("  %s set --metadata= -- %s %d %d", command, m.Topic, m.Partition, m.Old.Offset)
		default:
			e.Console.Say("  %s set --metadata=%s -- %s %d %d", command, output.ShellWord(m.Old.Metadata), m.Topic, m.Partition, m.Old.Offset)
		}
	}
}
