//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"sync"

	"github.com/google/renameio/v2"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/checkpoint"
	"github.com/offsetstore/offsetstore/franzstore"
)

// cache is the latest value of each key in one topic.
type cache struct {
	dir     string
	monitor checkpoint.Monitor

	mu     sync.Mutex
	tables map[int32]map[string]string // by partition
}

// snapshot is one partition's file. Rows may also have some later records, which do no harm
// when they come again.
type snapshot struct {
	Position offsetstore.Position
	Rows     map[string]string
}

// follow keeps the tables current until ctx ends.
func (c *cache) follow(ctx context.Context, cfg franzstore.Config) error {
	store := offsetstore.NewMemoryStore() // the lasting positions are those in the snapshots
	if err := c.restorePositions(ctx, store); err != nil {
		return err
	}
	cfg.Checkpoint.Monitor = &c.monitor
	cfg.Checkpoint.OnAssigned = c.load
	cfg.Checkpoint.BeforeCommit = c.save
	return franzstore.Consume(ctx, store, cfg, c.apply)
}

func (c *cache) restorePositions(ctx context.Context, store offsetstore.Store) error {
	names, err := fs.Glob(os.DirFS(c.dir), "*.snapshot")
	for _, name := range names {
		s, err := c.read(name)
		if err == nil {
			err = store.Commit(ctx, s.Position)
		}
		if err != nil {
			return err
		}
	}
	return err
}

func fileOf(p offsetstore.Position) string { return fmt.Sprintf("%d.snapshot", p.Partition) }

func (c *cache) read(name string) (snapshot, error) {
	s := snapshot{Rows: map[string]string{}}
	data, err := os.ReadFile(filepath.Join(c.dir, name))
	if err == nil {
		err = gob.NewDecoder(bytes.NewReader(data)).Decode(&s)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, fmt.Errorf("snapshot %s: %w; remove it to read the partition again", name, err)
	}
	return s, nil
}

func (c *cache) load(_ context.Context, start offsetstore.Position) error {
	s, err := c.read(fileOf(start))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tables == nil {
		c.tables = map[int32]map[string]string{}
	}
	c.tables[start.Partition] = s.Rows
	return err
}

func (c *cache) apply(_ context.Context, r *kgo.Record) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if r.Value == nil {
		delete(c.tables[r.Partition], string(r.Key))
	} else {
		c.tables[r.Partition][string(r.Key)] = string(r.Value)
	}
	return nil
}

func (c *cache) save(_ context.Context, positions []offsetstore.Position) error {
	for _, p := range positions {
		var data bytes.Buffer
		c.mu.Lock()
		err := gob.NewEncoder(&data).Encode(snapshot{p, c.tables[p.Partition]})
		c.mu.Unlock()
		if err == nil {
			err = renameio.WriteFile(filepath.Join(c.dir, fileOf(p)), data.Bytes(), 0o644)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rows returns all the tables as one, or why they are not to be trusted yet.
func (c *cache) rows() (map[string]string, error) {
	if err := c.monitor.Ready(); err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	all := map[string]string{}
	for _, table := range c.tables {
		maps.Copy(all, table)
	}
	return all, nil
}
