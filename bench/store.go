package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/journal"
)

type position = offsetstore.Position

// store is what a contender must do. commit returns once the batch is durable.
type store interface {
	commit(batch []position) error
	each(visit func(position)) error
	Close() error
}

// filler is a store with its own way to get ready for being opened and read.
type filler interface{ fill(all []position) error }

type contender struct {
	name       string
	open       func(dir string, writers int) (store, error)
	files      bool // one file per partition
	writesOnly bool // opening it shows nothing new
	missing    bool // on this platform
}

const (
	subject  = "journal"
	baseline = "floor"
)

var contenders = []contender{
	{name: baseline, open: openFloor, writesOnly: true},
	{name: subject, open: openJournal},
	{name: "pebble, new", open: openPebble},
	{name: "pebble, logs reused", open: openUsedPebble, writesOnly: true},
	{name: "bbolt, Update", open: openBolt},
	{name: "bbolt, Batch", open: openBatchingBolt, writesOnly: true},
	{name: "SQLite", open: openSQLite},
	{name: "FileStore", open: openFileStore, files: true},
	{name: "renameio", open: openRenameio, files: true, missing: !haveRenameio},
}

// ours adapts the stores of this project.
type ours struct{ offsetstore.Store }

func openJournal(dir string, _ int) (store, error) {
	s, err := journal.Open(dir)
	return ours{s}, err
}

func (s ours) commit(batch []position) error { return s.Commit(context.Background(), batch...) }

func (s ours) each(visit func(position)) error {
	all, err := s.List(context.Background())
	for i := range all {
		visit(all[i])
	}
	return err
}

const (
	perTopic    = 1000
	topicPrefix = "orders-"
)

// positions returns n positions, each with its own offset.
func positions(n int) []position {
	all := make([]position, n)
	var topic string
	for i := range all {
		if i%perTopic == 0 {
			topic = fmt.Sprintf("%s%04d", topicPrefix, i/perTopic)
		}
		all[i] = position{Topic: topic, Partition: int32(i % perTopic), Offset: 1e9 + int64(i)}
	}
	return all
}

// check fails unless s holds want, which came from positions, and nothing else.
// It is cheap, because it is also the reading in the timed opens.
func check(s store, want []position) error {
	seen, right := make([]bool, len(want)), 0
	var topic string
	var first int
	var wrong error
	err := s.each(func(p position) {
		if p.Topic != topic {
			n, _ := strconv.Atoi(strings.TrimPrefix(p.Topic, topicPrefix))
			topic, first = p.Topic, n*perTopic
		}
		if i := first + int(p.Partition); i >= 0 && i < len(want) && !seen[i] && p == want[i] {
			seen[i] = true
			right++
		} else if wrong == nil {
			wrong = fmt.Errorf("%s partition %d holds %d, which is not its last commit", p.Topic, p.Partition, p.Offset)
		}
	})
	if err = errors.Join(err, wrong); err == nil && right != len(want) {
		err = fmt.Errorf("it holds %d positions of %d", right, len(want))
	}
	return err
}

// verify opens a closed store and checks it.
func (c contender) verify(dir string, want []position) error {
	s, err := c.open(dir, 1)
	if err != nil {
		return err
	}
	return errors.Join(check(s, want), s.Close())
}
