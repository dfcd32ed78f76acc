//go:build synctests

package simulation

import (
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/e2e/internal/oracle"
)

// skip marks a record just ahead of a position beside the running consumers, as the command does.
func (w *world) skip() {
	logs := w.cluster.logs()
	if !w.Fences || w.InKafka || !w.KeepsProgress || len(logs) == 0 {
		return
	}
	log, ahead := pick(w.rng, logs...), w.rng.Int64N(8)
	c, err := checkpoint.New((&connection{shared: w.store, member: "operator", dead: new(atomic.Bool)}).withoutPages(),
		checkpoint.Config{Interval: -1, OnMissing: checkpoint.Fail, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(w, err)
	defer c.Close(w.Context())
	p, err := c.Assign(w.Context(), log.Topic, log.Partition, nil)
	if err != nil {
		return
	}
	defer p.Lose()
	if offset := p.Next() + ahead; p.Stored().TopicID == log.TopicID && offset < w.cluster.end(log) {
		w.history.Add(oracle.Event{Kind: oracle.Skipped, Member: "operator", Log: log, Offset: offset})
		_ = p.SetSkipped(w.Context(), offset, true) // the store may be down
	}
}

// checkUnfinished finds a record that the store called finished when the member claimed its partition.
func (m *member) checkUnfinished(records []*kgo.Record) {
	for _, r := range records {
		claimed, _ := m.conn.claimed.Load(partition{r.Topic, r.Partition})
		stored, _ := claimed.(*offsetstore.Position)
		if m.w.Mode == ownLoop || m.hasSought.Load() || stored == nil || stored.TopicID != string(r.Value) {
			continue
		}
		finished, _ := checkpoint.FinishedAhead(*stored)
		if slices.ContainsFunc(finished, func(f checkpoint.Range) bool { return f.First <= r.Offset && r.Offset < f.Next }) {
			m.add(oracle.Event{Kind: oracle.Undone, Member: m.name, Text: fmt.Sprint(r.Topic, "/", r.Partition, " ", r.Offset, " was finished")})
		}
	}
}

// archive is a sink that overwrites by name, and that a dead member cannot reach.
func (m *member) archive(name string, records []*kgo.Record) {
	if name != "" && !m.dead.Load() {
		m.w.files.Store(name, m.events(oracle.Handled, records))
	}
}

// checkArchive finds a record that is in two files, unless an operator has asked for a replay.
func (w *world) checkArchive() {
	names := map[oracle.Event]string{}
	for name, file := range w.files.Range {
		for _, e := range file.([]oracle.Event) {
			if e.Member = ""; names[e] != "" && !w.moved[e.Log] {
				w.history.Add(oracle.Event{Kind: oracle.Undone, Text: fmt.Sprint(e, " is in ", names[e], " and ", name)})
			}
			names[e] = name.(string)
		}
	}
}
