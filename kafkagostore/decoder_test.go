package kafkagostore

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/stretchr/testify/assert"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// batch spans the offsets from first to last, of which it still has those in kept.
func batch(attributes protocol.Attributes, producer, first, last int64, kept ...int64) []byte {
	b := kmsg.RecordBatch{
		Magic: 2, Attributes: int16(attributes), ProducerID: producer,
		FirstOffset: first, LastOffsetDelta: int32(last - first), NumRecords: int32(len(kept)),
	}
	for _, offset := range kept {
		r := kmsg.Record{OffsetDelta: int32(offset - first), Value: []byte("value")}
		r.Length = int32(len(r.AppendTo(nil)) - 1)
		b.Records = r.AppendTo(b.Records)
	}
	raw := b.AppendTo(nil)
	binary.BigEndian.PutUint32(raw[lengthAt:], uint32(len(raw)-lengthEnd))
	binary.BigEndian.PutUint32(raw[magicAt+1:], crc32.Checksum(raw[checksumEnd:], castagnoli))
	return raw
}

func TestDecoderPassesOnlyWhatItHasSeen(t *testing.T) {
	const tx, marker = protocol.Transactional, protocol.Transactional | protocol.Control
	good, second := batch(0, -1, 0, 2, 0, 1, 2), batch(0, -1, 3, 4, 3, 4)
	flipped, old := slices.Clone(second), slices.Clone(second)
	flipped[len(flipped)-2]++
	old[magicAt] = 1

	for name, c := range map[string]struct {
		start, next int64
		batches     [][]byte
		aborted     []kmsg.FetchResponseTopicPartitionAbortedTransaction
		want        []int64
		err         string
	}{
		"start inside a batch": {start: 2, batches: [][]byte{good, second}, want: []int64{2, 3, 4}, next: 5},
		"compacted tail":       {start: 1, batches: [][]byte{batch(0, -1, 0, 9, 0)}, next: 10},
		"emptied batch":        {batches: [][]byte{good, batch(0, 7, 3, 8)}, want: []int64{0, 1, 2}, next: 9},
		"batch cut short":      {batches: [][]byte{good, second[:len(second)-1]}, want: []int64{0, 1, 2}, next: 3},
		"flipped bit":          {batches: [][]byte{good, flipped, batch(0, -1, 5, 5, 5)}, want: []int64{0, 1, 2}, next: 3, err: "damaged"},
		"old format":           {batches: [][]byte{good, old}, want: []int64{0, 1, 2}, next: 3, err: "before 0.11"},
		"interleaved transactions": {
			batches: [][]byte{
				batch(tx, 1, 0, 0, 0), batch(tx, 2, 1, 1, 1), batch(marker, 1, 2, 2, 2), batch(tx, 1, 3, 3, 3),
				batch(marker, 2, 4, 4, 4), batch(tx, 2, 5, 5, 5), batch(marker, 1, 6, 6, 6), batch(marker, 2, 7, 7, 7),
			},
			aborted: []kmsg.FetchResponseTopicPartitionAbortedTransaction{{ProducerID: 1, FirstOffset: 3}, {ProducerID: 2, FirstOffset: 1}},
			want:    []int64{0, 5}, next: 8,
		},
	} {
		t.Run(name, func(t *testing.T) {
			d := decoder{next: c.start}
			d.feed(&kmsg.FetchResponseTopicPartition{RecordBatches: slices.Concat(c.batches...), AbortedTransactions: c.aborted})
			messages, err := d.decode()
			assert.NoError(t, err)
			var got []int64
			for _, m := range messages {
				got = append(got, m.Offset)
			}
			assert.Equal(t, c.want, got)

			messages, err = d.decode()
			assert.Empty(t, messages)
			assert.Equal(t, c.next, d.next)
			if c.err == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, c.err)
			}
		})
	}
}
