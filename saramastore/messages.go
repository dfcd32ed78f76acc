package saramastore

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/IBM/sarama"

	"github.com/offsetstore/offsetstore/internal/consume"
)

// extent returns a set's leader epoch, or -1, and its last offset. ok is false
// for a set that the fetch's size has cut off.
func extent(set *sarama.Records) (epoch int32, last int64, ok bool) {
	if b := set.RecordBatch; b != nil {
		return b.PartitionLeaderEpoch, b.LastOffset(), !b.PartialTrailingRecord
	}
	if set.MsgSet == nil || len(set.MsgSet.Messages) == 0 {
		return -1, 0, false
	}
	return -1, set.MsgSet.Messages[len(set.MsgSet.Messages)-1].Offset, true
}

// messages returns what a handler is to see: no transaction markers, no aborted
// records, and none from before the fetch's offset.
func (f fetched) messages(key consume.Key) (out []*sarama.ConsumerMessage) {
	slices.SortFunc(f.aborted, func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	ahead, aborting := f.aborted, map[int64]bool{}
	for _, set := range f.sets {
		b := set.RecordBatch
		if b == nil {
			out = f.appendLegacy(out, key, set.MsgSet)
			continue
		}
		for ; len(ahead) > 0 && ahead[0].FirstOffset <= b.LastOffset(); ahead = ahead[1:] {
			aborting[ahead[0].ProducerID] = true
		}
		switch {
		case b.Control && isAbortMarker(b):
			delete(aborting, b.ProducerID)
		case b.Control, b.IsTransactional && aborting[b.ProducerID]:
		default:
			out = f.appendBatch(out, key, b)
		}
	}
	return out
}

// isAbortMarker reads a control record's key: a version and a type, of two bytes each.
func isAbortMarker(b *sarama.RecordBatch) bool {
	return len(b.Records) > 0 && len(b.Records[0].Key) >= 4 &&
		sarama.ControlRecordType(binary.BigEndian.Uint16(b.Records[0].Key[2:])) == sarama.ControlRecordAbort
}

func (f fetched) appendBatch(out []*sarama.ConsumerMessage, key consume.Key, b *sarama.RecordBatch) []*sarama.ConsumerMessage {
	out = slices.Grow(out, len(b.Records))
	messages := make([]sarama.ConsumerMessage, len(b.Records))
	for i, record := range b.Records {
		m := &messages[i]
		if m.Offset = b.FirstOffset + record.OffsetDelta; m.Offset < f.from {
			continue
		}
		m.Topic, m.Partition = key.Topic, key.Partition
		m.Key, m.Value, m.Headers = record.Key, record.Value, record.Headers
		if m.Timestamp = b.MaxTimestamp; !b.LogAppendTime {
			m.Timestamp = b.FirstTimestamp.Add(record.TimestampDelta)
		}
		out = append(out, m)
	}
	return out
}

// appendLegacy reads the formats from before Kafka 0.11, which old logs still hold.
func (f fetched) appendLegacy(out []*sarama.ConsumerMessage, key consume.Key, set *sarama.MessageSet) []*sarama.ConsumerMessage {
	for _, outer := range set.Messages {
		inner := outer.Messages()
		for _, block := range inner {
			m := &sarama.ConsumerMessage{
				Topic: key.Topic, Partition: key.Partition, Offset: block.Offset,
				Key: block.Msg.Key, Value: block.Msg.Value,
				Timestamp: block.Msg.Timestamp, BlockTimestamp: outer.Msg.Timestamp,
			}
			if outer.Msg.Version > 0 { // inner offsets are relative, and the outer is the last one's
				m.Offset += outer.Offset - inner[len(inner)-1].Offset
			}
			if outer.Msg.LogAppendTime {
				m.Timestamp = outer.Msg.Timestamp
			}
			if m.Offset >= f.from {
				out = append(out, m)
			}
		}
	}
	return out
}
