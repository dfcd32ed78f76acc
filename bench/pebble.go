package main

import (
	"encoding/binary"
	"errors"

	"github.com/cockroachdb/pebble/v2"
)

type pebbleStore struct{ *pebble.DB }

type quiet struct{ pebble.Logger }

func (quiet) Infof(string, ...any) {}

func openPebble(dir string, _ int) (store, error) {
	db, err := pebble.Open(dir, &pebble.Options{Logger: quiet{pebble.DefaultLogger}, FormatMajorVersion: pebble.FormatNewest})
	return pebbleStore{db}, err
}

// openUsedPebble gives pebble as it is after long use, when it overwrites old log
// files and so flushes no metadata. A short run would never get there.
func openUsedPebble(dir string, writers int) (store, error) {
	s, err := openPebble(dir, writers)
	if err != nil {
		return nil, err
	}
	db, filling := s.(pebbleStore), make([]byte, block)
	for range 4 {
		for range ringSize / block {
			err = errors.Join(err, db.LogData(filling, pebble.NoSync))
		}
		err = errors.Join(err, db.Delete([]byte("absent"), pebble.Sync), db.Flush())
	}
	return s, err
}

func (s pebbleStore) commit(batch []position) error {
	b := s.NewBatch()
	for i := range batch {
		p := &batch[i]
		op := b.SetDeferred(len(p.Topic)+4, 8)
		binary.BigEndian.PutUint32(op.Key[copy(op.Key, p.Topic):], uint32(p.Partition))
		binary.BigEndian.PutUint64(op.Value, uint64(p.Offset))
		if err := op.Finish(); err != nil {
			return err
		}
	}
	return errors.Join(b.Commit(pebble.Sync), b.Close())
}

// fill leaves no log to replay.
func (s pebbleStore) fill(all []position) error { return errors.Join(s.commit(all), s.Flush()) }

func (s pebbleStore) each(visit func(position)) error {
	it, err := s.NewIter(nil)
	if err != nil {
		return err
	}
	var topic string
	for it.First(); it.Valid(); it.Next() {
		key := it.Key()
		n := len(key) - 4
		if topic != string(key[:n]) {
			topic = string(key[:n])
		}
		visit(position{Topic: topic, Partition: int32(binary.BigEndian.Uint32(key[n:])), Offset: int64(binary.BigEndian.Uint64(it.Value()))})
	}
	return it.Close()
}
