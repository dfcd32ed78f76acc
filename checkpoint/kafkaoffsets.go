package checkpoint

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// These are the rules for the offsets that Kafka itself keeps for Group and Mirror.

// mirrorPatience is how long a start waits to hear whether a mirrored offset was changed.
const mirrorPatience = 2 * time.Second

// groups returns Group before Mirror.
func (s *Subscriber) groups() []string {
	return slices.DeleteFunc(slices.Compact([]string{s.sub.Group, s.sub.Mirror}), func(group string) bool { return group == "" })
}

// shareLookUps lets the partitions of one rebalance ask the coordinator together.
func (s *Subscriber) shareLookUps() {
	s.commits = map[string]*core.Shared[map[core.Key]offsetstore.Position]{}
	for _, group := range s.groups() {
		s.commits[group] = &core.Shared[map[core.Key]offsetstore.Position]{Call: func() (map[core.Key]offsetstore.Position, error) {
			ctx, cancel := context.WithTimeout(s.c.life, askTimeout)
			defer cancel()
			listed, err := s.sub.Committed(ctx, group)
			commits := make(map[core.Key]offsetstore.Position, len(listed))
			for _, commit := range listed {
				commits[keyOf(commit)] = commit
			}
			return commits, err
		}}
	}
}

func (s *Subscriber) lookUp(ctx context.Context, group string) (map[core.Key]offsetstore.Position, error) {
	commits, err := s.commits[group].Do(ctx)
	if err != nil {
		return nil, LogError{fmt.Errorf("the offsets of group %q in Kafka: %w", group, err)}
	}
	return commits, nil
}

func keyOf(p offsetstore.Position) core.Key { return core.Key{Topic: p.Topic, Partition: p.Partition} }

// checkStore refuses a store that is another group's, or was lost. It writes nothing
// before both are ruled out.
func (s *Subscriber) checkStore(ctx context.Context, topics map[string]Topic) error {
	if len(s.groups()) == 0 {
		return nil
	}
	m, group := s.c.memory, s.sub.Group
	readable, err := m.refresh(ctx, readPatience)
	if err == nil && (group == "" || m.Group() == "" || m.Group() == group) {
		err = s.checkNotLost(ctx, topics)
	}
	if err != nil || group == "" {
		return err
	}
	if readable && m.Group() == "" {
		claim := core.Shared[struct{}]{Call: m.bounded(func(ctx context.Context) error { return m.ClaimFor(ctx, group) })}
		if _, err := m.try(ctx, writePatience, func(ctx context.Context) error { _, err := claim.Do(ctx); return err }); err != nil {
			return err
		}
	}
	if owner := m.Group(); owner != "" && owner != group {
		return fmt.Errorf("offsetstore: %w: Group is %q, and the store holds the positions of Kafka group %q; give each group a store of its own, "+
			"and to start it from these positions, fill that with `offsetstore copy`", offsetstore.ErrInvalid, group, owner)
	}
	return nil
}

// checkNotLost fails if Kafka has a copy of a position that the store has never held.
func (s *Subscriber) checkNotLost(ctx context.Context, topics map[string]Topic) error {
	if len(s.groups()) == 0 || s.c.replaysIfLost || s.c.memory.HasMarks() {
		return nil
	}
	if stored, err := s.c.storedPartitions(ctx, topics); err != nil || len(stored) > 0 {
		return err
	}
	for _, group := range s.groups() {
		commits, err := s.lookUp(ctx, group)
		if err != nil {
			return err
		}
		for _, commit := range commits {
			_, isRead := topics[commit.Topic]
			if _, ours := Untag(commit); ours && isRead {
				return s.confirmLost(ctx, topics, group, commit)
			}
		}
	}
	return nil
}

// confirmLost reads the store again, after Kafka: another member may have stored that
// position a moment ago.
func (s *Subscriber) confirmLost(ctx context.Context, topics map[string]Topic, group string, commit offsetstore.Position) error {
	if stored, err := s.c.storedPartitions(ctx, topics); err != nil || len(stored) > 0 {
		return err
	}
	if held, err := s.c.memory.hasHeld(ctx, s.c.memory.HasMarks, func(core.Key) bool { return true }); held || err != nil {
		return err
	}
	return core.Wrap[offsetstore.Error]("assign", commit.Topic, commit.Partition, "", fmt.Errorf(
		"%w: the store has never held a position, yet Kafka group %q has offset %d as a copy of one, so the store was lost or is not mounted; "+
			"restore it, fill it from Kafka with `offsetstore copy`, or set OnMissing to Earliest to read everything again", ErrNoOffset, group, commit.Offset))
}

// takeOver returns the offset that another program has committed for a partition that the
// store has never held, or nil.
func (s *Subscriber) takeOver(ctx context.Context, k core.Key) (*offsetstore.Position, error) {
	theirs, err := s.findTheirs(ctx, k)
	if theirs != nil && theirs.TopicID == "" {
		// Kafka drops an offset with its topic, so one that outlasts this question belongs to this ID.
		var log Bounds
		if log, err = s.sub.Bounds(ctx, k.Topic, k.Partition); err != nil {
			return nil, LogError{err}
		}
		if theirs, err = s.findTheirs(ctx, k); theirs != nil {
			theirs.TopicID = cmp.Or(theirs.TopicID, log.TopicID)
		}
	}
	if theirs == nil {
		return nil, err
	}
	m := s.c.memory
	if held, err := m.hasHeld(ctx, func() bool { return m.has(k, "") }, func(noted core.Key) bool { return noted == k }); held || err != nil {
		return nil, err // an operator has deleted it
	}
	if !s.sub.KeepsMetadata {
		theirs.Metadata = ""
	} else if err := theirs.Validate(); err != nil { // other clients may commit any bytes
		s.c.cfg.Logger.Warn("offsetstore: Kafka's offset is taken over without its metadata", "topic", k.Topic, "partition", k.Partition, "error", err)
		theirs.Metadata = ""
	}
	return theirs, nil
}

func (s *Subscriber) findTheirs(ctx context.Context, k core.Key) (theirs *offsetstore.Position, _ error) {
	for _, group := range s.groups() {
		commits, err := s.lookUp(ctx, group)
		if err != nil {
			return nil, err
		}
		commit, found := commits[k]
		if group == s.sub.Mirror {
			s.accept(k, commit.Offset)
		}
		if believed, ours := Untag(commit); found && !ours && theirs == nil {
			theirs = &believed
		}
	}
	return theirs, nil
}

func (s *Subscriber) accept(k core.Key, offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accepted[k] = offset
}

// checkMirror fails if someone has changed the offset that Mirror left in Kafka. If Kafka
// does not tell, the partition starts, and [Subscriber.Mirror] asks again before it writes.
func (s *Subscriber) checkMirror(ctx context.Context, k core.Key, stored int64) error {
	if s.sub.Mirror != "" {
		s.accept(k, stored)
	}
	for _, group := range s.groups() {
		if group != s.sub.Mirror && !s.c.memory.has(k, group) {
			continue
		}
		patient, cancel := context.WithTimeout(ctx, mirrorPatience)
		commits, err := s.lookUp(patient, group)
		cancel()
		if err == nil {
			if err := s.checkUnchanged(ctx, group, commits, map[core.Key][]int64{k: {stored}}); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkUnchanged takes the offsets that Kafka may have for each partition, the stored one first.
//
// Only a commit without an epoch is a reset, as Kafka's tool makes it. A release that had
// no tag mirrored with an epoch, and may have lagged.
func (s *Subscriber) checkUnchanged(ctx context.Context, group string, commits map[core.Key]offsetstore.Position, expected map[core.Key][]int64) error {
	maps.DeleteFunc(expected, func(k core.Key, offsets []int64) bool {
		commit, found := commits[k]
		_, ours := Untag(commit)
		return !found || ours || commit.Epoch != (offsetstore.Epoch{}) || slices.Contains(offsets, commit.Offset)
	})
	if len(expected) == 0 {
		return nil
	}
	_, err := s.c.memory.refresh(ctx, readPatience)
	maps.DeleteFunc(expected, func(k core.Key, _ []int64) bool { return !s.c.memory.has(k, group) })
	if err != nil || len(expected) == 0 {
		return err
	}
	core.Sleep(ctx, secondLook) // one answer does not end a consumer
	again, err := s.lookUp(ctx, group)
	errs := []error{err}
	for k, offsets := range expected {
		if err == nil && again[k] == commits[k] {
			errs = append(errs, fmt.Errorf("%[6]w: the store has offset %[1]d for %[4]s/%[5]d, and Kafka group %[2]q now has %[3]d; "+
				"to go on from %[3]d, run `offsetstore --store STORE set %[4]s %[5]d %[3]d`, and to keep the store's, "+
				"`offsetstore --store kafka://BROKER --group %[2]s delete --topic %[4]s:%[5]d`", offsets[0], group, commits[k].Offset, k.Topic, k.Partition, ErrMirrorChanged))
		}
	}
	return core.Join(errs)
}

// Mirror copies stored positions to the Subscription's Mirror group, by calling commit. It
// overwrites no offset that someone else has changed: that is [ErrMirrorChanged].
func (s *Subscriber) Mirror(ctx context.Context, positions []offsetstore.Position, commit func([]offsetstore.Position) error) error {
	if s.sub.Mirror == "" {
		return fmt.Errorf("checkpoint: %w: the Subscription has no Mirror", offsetstore.ErrInvalid)
	}
	if err := s.lookBeforeMirroring(ctx, positions); err != nil {
		return err
	}
	tagged := make([]offsetstore.Position, len(positions))
	for i, p := range positions {
		tagged[i] = offsetstore.Position{Topic: p.Topic, Partition: p.Partition, Offset: p.Offset, Epoch: p.Epoch, Metadata: Tag(p)}
	}
	err := commit(tagged)
	refused := namedBy(err, func(error) bool { return true })
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range positions {
		if k := keyOf(p); err == nil || len(refused) > 0 && refused[k] == nil {
			delete(s.accepted, k)
			s.c.memory.mark(k, s.sub.Mirror)
		}
	}
	return err
}

func (s *Subscriber) lookBeforeMirroring(ctx context.Context, positions []offsetstore.Position) error {
	expected := map[core.Key][]int64{}
	s.mu.Lock()
	for _, p := range positions {
		if offset, isFirst := s.accepted[keyOf(p)]; isFirst {
			expected[keyOf(p)] = []int64{p.Offset, offset}
		} else if s.sub.Mirror != s.sub.Group { // Kafka lets nobody reset a group that has members
			expected[keyOf(p)] = []int64{p.Offset}
		}
	}
	s.mu.Unlock()
	if len(expected) == 0 {
		return nil
	}
	commits, err := s.lookUp(ctx, s.sub.Mirror)
	if err != nil {
		return err
	}
	return s.checkUnchanged(ctx, s.sub.Mirror, commits, expected)
}
