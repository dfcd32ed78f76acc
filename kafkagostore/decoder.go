package kafkagostore

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// decoder turns fetched record batches into messages. kafka-go's own drops the
// last offset of a batch, without which a compacted tail cannot be passed.
type decoder struct {
	key   consume.Key
	next  int64 // the offset after the last batch that was decoded
	epoch int32 // that batch's leader epoch, or -1

	input         []byte
	highWatermark int64
	aborted       []kmsg.FetchResponseTopicPartitionAbortedTransaction // not yet reached, in order
	aborting      map[int64]bool                                       // producers inside an aborted transaction
}

const (
	// readSize is how many messages are enough for one Read.
	readSize = 256

	// Places in a batch.
	lengthAt, lengthEnd, magicAt, checksumEnd = 8, 12, 16, 21

	logAppendTime protocol.Attributes = 1 << 3
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func (d *decoder) feed(p *kmsg.FetchResponseTopicPartition) {
	d.input, d.highWatermark, d.aborted, d.aborting = p.RecordBatches, p.HighWatermark, p.AbortedTransactions, map[int64]bool{}
	slices.SortFunc(d.aborted, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
}

// decode returns the messages of the next few batches. It leaves next where it
// was only if the input is used up, or with an error.
func (d *decoder) decode() (messages []kafka.Message, _ error) {
	for len(messages) < readSize {
		if len(d.input) <= magicAt {
			d.input = nil
			break
		}
		size := lengthEnd + int64(binary.BigEndian.Uint32(d.input[lengthAt:]))
		if size > int64(len(d.input)) { // the broker cuts the last batch at MaxBytes
			d.input = nil
			break
		}
		more, err := d.appendBatch(messages, d.input[:size])
		if err != nil && len(messages) > 0 {
			break // the next call meets it again
		} else if err != nil {
			return nil, fmt.Errorf("the record batch at offset %d: %w", d.next, err)
		}
		messages, d.input = more, d.input[size:]
	}
	return messages, nil
}

var errDamaged = errors.New("it is damaged")

func (d *decoder) appendBatch(messages []kafka.Message, raw []byte) (_ []kafka.Message, err error) {
	if len(raw) > magicAt && raw[magicAt] < 2 {
		return nil, consume.Fatal{Err: errors.New("it has the format of Kafka before 0.11, which is not supported")}
	}
	var b kmsg.RecordBatch
	if b.ReadFrom(raw) != nil || b.Magic != 2 || crc32.Checksum(raw[checksumEnd:], castagnoli) != uint32(b.CRC) {
		return nil, errDamaged
	}
	last := b.FirstOffset + int64(b.LastOffsetDelta)
	for len(d.aborted) > 0 && d.aborted[0].FirstOffset <= last {
		d.aborting[d.aborted[0].ProducerID] = true
		d.aborted = d.aborted[1:]
	}
	switch attributes := protocol.Attributes(b.Attributes); {
	case attributes.Control():
		delete(d.aborting, b.ProducerID)
	case attributes.Transactional() && d.aborting[b.ProducerID], b.NumRecords == 0:
	default:
		if messages, err = d.appendRecords(messages, &b); err != nil {
			return nil, err
		}
	}
	if last >= d.next {
		d.next, d.epoch = last+1, b.PartitionLeaderEpoch
	}
	return messages, nil
}

func (d *decoder) appendRecords(messages []kafka.Message, b *kmsg.RecordBatch) ([]kafka.Message, error) {
	attributes := protocol.Attributes(b.Attributes)
	data, err := decompress(attributes.Compression(), b.Records)
	if err != nil {
		return nil, err
	}
	if b.NumRecords < 0 || int(b.NumRecords) > len(data) {
		return nil, errDamaged
	}
	messages = slices.Grow(messages, int(b.NumRecords))
	for range b.NumRecords {
		var r kmsg.Record
		length, n := binary.Varint(data)
		if n <= 0 || length < 0 || length > int64(len(data)-n) || r.ReadFrom(data[:n+int(length)]) != nil {
			return nil, errDamaged
		}
		data = data[n+int(length):]
		m := kafka.Message{
			Topic: d.key.Topic, Partition: int(d.key.Partition), Offset: b.FirstOffset + int64(r.OffsetDelta),
			HighWaterMark: d.highWatermark, Key: slices.Clip(r.Key), Value: slices.Clip(r.Value),
		}
		if m.Offset < d.next {
			continue // a fetch starts at the beginning of a batch
		}
		millis := b.FirstTimestamp + r.TimestampDelta64
		if attributes&logAppendTime != 0 {
			millis = b.MaxTimestamp
		}
		if millis > 0 {
			m.Time = time.UnixMilli(millis).UTC()
		}
		for _, h := range r.Headers {
			m.Headers = append(m.Headers, kafka.Header{Key: h.Key, Value: slices.Clip(h.Value)})
		}
		messages = append(messages, m)
	}
	return messages, nil
}

func decompress(compression kafka.Compression, data []byte) ([]byte, error) {
	if compression == 0 {
		return data, nil
	}
	codec := compression.Codec()
	if codec == nil {
		return nil, consume.Fatal{Err: fmt.Errorf("it has the unknown compression %d", compression)}
	}
	r := codec.NewReader(bytes.NewReader(data))
	defer r.Close()
	plain := bytes.NewBuffer(make([]byte, 0, 2*len(data)))
	_, err := plain.ReadFrom(r)
	return plain.Bytes(), err
}
