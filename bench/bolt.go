package main

import (
	"encoding/binary"
	"path/filepath"

	bolt "go.etcd.io/bbolt"
)

// boltStore has a bucket for each topic.
type boltStore struct {
	*bolt.DB
	transact func(func(*bolt.Tx) error) error
}

func newBolt(dir string) (*bolt.DB, error) {
	// The free list is rebuilt on opening, so leaving it out costs no durability.
	return bolt.Open(filepath.Join(dir, "db"), 0o666, &bolt.Options{NoFreelistSync: true, FreelistType: bolt.FreelistMapType})
}

func openBolt(dir string, _ int) (store, error) {
	db, err := newBolt(dir)
	return boltStore{db, db.Update}, err
}

func openBatchingBolt(dir string, writers int) (store, error) {
	db, err := newBolt(dir)
	if err != nil {
		return nil, err
	}
	db.MaxBatchSize = writers // a full batch does not wait for the timer
	return boltStore{db, db.Batch}, nil
}

func (s boltStore) commit(batch []position) error {
	return s.transact(func(tx *bolt.Tx) (err error) {
		var bucket *bolt.Bucket
		buf := make([]byte, 12*len(batch))
		for i, p := range batch {
			if i == 0 || p.Topic != batch[i-1].Topic {
				if bucket, err = tx.CreateBucketIfNotExists([]byte(p.Topic)); err != nil {
					return err
				}
				bucket.FillPercent = 1 // values never change size
			}
			key, value := buf[12*i:][:4], buf[12*i+4:][:8]
			binary.BigEndian.PutUint32(key, uint32(p.Partition))
			binary.BigEndian.PutUint64(value, uint64(p.Offset))
			if err := bucket.Put(key, value); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s boltStore) each(visit func(position)) error {
	return s.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			topic := string(name)
			return bucket.ForEach(func(key, value []byte) error {
				visit(position{Topic: topic, Partition: int32(binary.BigEndian.Uint32(key)), Offset: int64(binary.BigEndian.Uint64(value))})
				return nil
			})
		})
	})
}
