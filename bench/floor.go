package main

import (
	"encoding/binary"
	"io"
	"os"
	"path/filepath"

	"github.com/offsetstore/offsetstore/internal/disk"
)

const (
	block    = 4096
	ringSize = 4 << 20
)

// floor is the least that a durable commit can cost: it overwrites blocks of a
// ring that is already on the disk, and flushes the data. It is no store. It has
// no checksum, and forgets whatever the ring runs over.
//
// A block is a run of uvarints: 0 ends it, 1 comes before a topic's length and
// name, and anything else is a partition plus 2, before its offset.
type floor struct {
	grouper
	*os.File
	at  int64
	buf []byte
}

func openFloor(dir string, writers int) (store, error) {
	file, err := os.OpenFile(filepath.Join(dir, "ring"), os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	f := &floor{File: file}
	f.grouper = grouper{flush: f.write, alone: writers == 1}
	// Block by block, which keeps the page cache's units small and quick to flush.
	size, err := file.Seek(0, io.SeekEnd)
	for ; size < ringSize && err == nil; size += block {
		_, err = file.Write(make([]byte, block))
	}
	if err != nil {
		return nil, err
	}
	return f, file.Sync()
}

func (f *floor) write(batch []position) error {
	b, topic := f.buf[:0], ""
	pad := func() { b, topic = append(b, make([]byte, block-len(b)%block)...), "" }
	for i := range batch {
		p := &batch[i]
		if len(b)%block+len(p.Topic)+3*binary.MaxVarintLen64 > block {
			pad()
		}
		if p.Topic != topic {
			topic = p.Topic
			b = append(binary.AppendUvarint(append(b, 1), uint64(len(topic))), topic...)
		}
		b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(p.Partition)+2), uint64(p.Offset))
	}
	pad()
	if f.buf = b; f.at+int64(len(b)) > ringSize {
		f.at = 0
	}
	if _, err := f.WriteAt(b, f.at); err != nil {
		return err
	}
	f.at += int64(len(b))
	return disk.SyncData(f.File)
}

// each takes the highest offset for the last, as the loads only move forwards.
func (f *floor) each(visit func(position)) error {
	ring, err := os.ReadFile(f.Name())
	last := map[position]int64{}
	for ; len(ring) >= block; ring = ring[block:] {
		b, topic := ring[:block], ""
		number := func() uint64 {
			v, n := binary.Uvarint(b)
			b = b[n:]
			return v
		}
		for tag := number(); tag != 0; tag = number() {
			if v := number(); tag == 1 {
				topic, b = string(b[:v]), b[v:]
			} else {
				key := position{Topic: topic, Partition: int32(tag - 2)}
				last[key] = max(last[key], int64(v))
			}
		}
	}
	for p, offset := range last {
		p.Offset = offset
		visit(p)
	}
	return err
}
