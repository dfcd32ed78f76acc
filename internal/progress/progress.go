// Package progress encodes what is known of the records ahead of a position.
//
// # Format, version 1
//
// It is base64 without padding, of these bytes. Numbers are uvarints.
//
//	kind      one byte: 1 for runs, 2 for bits
//	epoch     plus one, or 0 if it is unknown; after an epoch, EpochTo less the offset
//	batch     its end less the offset, or 0 for none; after an end, the offset less its start
//	body      runs: for each finished range, its length times two. That is plus one if the
//	                unfinished offsets before the range are not exactly one, and their
//	                number then follows.
//	          bits: one for each offset from the position's on, lowest first, set if finished
//	checksum  CRC-32C of the offset as 8 bytes and of all the above; both are little-endian
//
// The checksum covers the offset, so that no edit can shift the ranges.
package progress

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"

	"github.com/offsetstore/offsetstore/internal/valid"
)

// Progress is the content of an offsetstore.Progress.
type Progress struct {
	Finished Set
	Batch    Range // a stable batch that is with a handler; it may start below the position

	// Epoch is the newest leader epoch that the log had shown, or -1. No record below EpochTo had a
	// later one. Beyond that lie only marks that an operator has made without a broker.
	Epoch   int32
	EpochTo int64
}

const kindRuns, kindBits = 1, 2

// Room returns the most bytes of a body in so many characters. Any pattern fits within 8 times
// as many offsets.
func Room(characters int) int {
	return max(0, characters/4*3-(1+binary.MaxVarintLen32+3*binary.MaxVarintLen64+crc32.Size))
}

// Cost bounds the bytes that an unfinished range adds to a body of runs, given the number of
// finished offsets before it. The sum does not grow when ranges are finished. The last
// finished range adds at most [MaxCost].
func Cost(finished, unfinished int64) int {
	cost := (bits.Len64(uint64(finished)<<1|1) + 6) / 7
	if unfinished != 1 {
		cost += (bits.Len64(uint64(unfinished)|1) + 6) / 7
	}
	return cost
}

// MaxCost is the highest Cost.
const MaxCost = 2 * binary.MaxVarintLen64

// End returns the offset after all that p speaks of, or 0.
func (p Progress) End() int64 { return max(p.Finished.End(), p.Batch.Next) }

// Vouched returns the offset below which Epoch can show that p's records were cut.
func (p Progress) Vouched() int64 { return min(p.End(), p.EpochTo) }

// Before returns what is left of p in a log that was cut at an offset.
func (p Progress) Before(cut int64) Progress {
	p.Finished, p.Batch.Next, p.EpochTo = p.Finished.Within(0, cut), min(p.Batch.Next, cut), min(p.EpochTo, cut)
	return p
}

// Encode returns p for a position at offset, in so many characters, and whether it is whole. What does not fit is the
// highest ranges, since a key's older record must not be repeated after a newer one is passed over.
func (p Progress) Encode(offset int64, characters int) (data string, whole bool) {
	finished := p.Finished.Within(offset, math.MaxInt64)
	body, covers := encodeRuns(finished, offset, Room(characters))
	kind := byte(kindRuns)
	if near := finished.Within(offset, offset+min(8*int64(Room(characters)), math.MaxInt64-offset)); near.End() > covers || near.End() == covers && max(0, covers-offset)/8 < int64(len(body))-1 {
		kind, body, covers = kindBits, encodeBits(near, offset), near.End()
	}
	b := binary.AppendUvarint([]byte{kind}, uint64(max(0, int64(p.Epoch)+1)))
	if p.Epoch >= 0 {
		b = binary.AppendUvarint(b, uint64(max(0, p.Vouched()-offset)))
	}
	if b = binary.AppendUvarint(b, uint64(max(0, p.Batch.Next-offset))); p.Batch.Next > offset {
		b = binary.AppendUvarint(b, uint64(max(0, offset-p.Batch.First)))
	}
	b = append(b, body...)
	return base64.RawStdEncoding.EncodeToString(binary.LittleEndian.AppendUint32(b, checksum(offset, b))), covers == finished.End()
}

// encodeRuns also returns the end of the last range that has fitted.
func encodeRuns(finished Set, offset int64, room int) (body []byte, covers int64) {
	for _, r := range finished {
		before, length := body, uint64(r.Next-r.First)<<1
		if unfinished := r.First - max(offset, covers); unfinished == 1 {
			body = binary.AppendUvarint(body, length)
		} else {
			body = binary.AppendUvarint(binary.AppendUvarint(body, length|1), uint64(unfinished))
		}
		if len(body) > room {
			return before, covers
		}
		covers = r.Next
	}
	return body, covers
}

func encodeBits(finished Set, offset int64) []byte {
	body := make([]byte, (max(0, finished.End()-offset)+7)/8)
	for _, r := range finished {
		for i := r.First - offset; i < r.Next-offset; i++ {
			body[i/8] |= 1 << (i % 8)
		}
	}
	return body
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(offset int64, b []byte) uint32 {
	return crc32.Update(crc32.Checksum(binary.LittleEndian.AppendUint64(nil, uint64(offset)), castagnoli), castagnoli, b)
}

// Decode is the inverse of Encode. It reads "" as none.
func Decode(data string, offset int64) (Progress, error) {
	if data == "" {
		return Progress{Epoch: -1}, nil
	}
	b, err := base64.RawStdEncoding.DecodeString(data)
	n := len(b) - crc32.Size
	if err != nil || n < 1 || offset < 0 || len(data) > valid.MaxProgress || binary.LittleEndian.Uint32(b[n:]) != checksum(offset, b[:n]) {
		return Progress{}, errors.New("it is damaged, or belongs to another offset")
	}
	d := decoder{rest: b[1:n]}
	p := Progress{Epoch: int32(int64(d.number(math.MaxInt32+1)) - 1)}
	if p.Epoch >= 0 {
		p.EpochTo = d.after(offset, d.number(math.MaxInt64))
	}
	if end := d.after(offset, d.number(math.MaxInt64)); end > offset {
		p.Batch = Range{offset - int64(d.number(uint64(offset))), end}
	}
	switch b[0] {
	case kindRuns:
		p.Finished = d.runs(offset)
	case kindBits:
		p.Finished = d.bits(offset)
	default:
		return Progress{}, fmt.Errorf("it is of kind %d, which a later version has written", b[0])
	}
	if d.bad {
		return Progress{}, errors.New("its numbers are out of bounds")
	}
	return p, nil
}

// decoder has nothing left once it is bad.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) number(limit uint64) uint64 {
	v, n := binary.Uvarint(d.rest)
	if n <= 0 || v > limit {
		d.rest, d.bad = nil, true
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

// after returns offset+n, which must be an offset.
func (d *decoder) after(offset int64, n uint64) int64 {
	if n > uint64(math.MaxInt64-offset) {
		d.rest, d.bad = nil, true
		return offset
	}
	return offset + int64(n)
}

func (d *decoder) runs(offset int64) (finished Set) {
	for len(d.rest) > 0 {
		length, unfinished := d.number(math.MaxUint64), uint64(1)
		if length&1 == 1 {
			unfinished = d.number(math.MaxInt64)
		}
		first := d.after(offset, unfinished)
		offset = d.after(first, length>>1)
		finished = finished.Append(Range{first, offset})
	}
	return finished
}

func (d *decoder) bits(offset int64) (finished Set) {
	for i := 0; i < 8*len(d.rest); i++ {
		if d.rest[i/8]>>(i%8)&1 == 1 {
			next := d.after(offset, uint64(i)+1)
			finished = finished.Append(Range{next - 1, next})
		}
	}
	return finished
}
