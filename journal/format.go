package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"math/bits"
)

const (
	version   = 2
	blockSize = 4096

	headerMagic = "\xffoffsetjournal\r\n"
	headerSize  = 64

	frameMagic      = "\xffOJ2"
	frameMagic1     = "\xffOJF" // of version 1
	frameHeaderSize = 32
	snapshotMark    = 31 // the place of a byte in a frame's header

	firstPointer, secondPointer = blockSize, 2 * blockSize
	pointerSize                 = frameHeaderSize + 32
	firstRegion                 = 3 * blockSize
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func roundUp(n int64) int64 { return (n + blockSize - 1) / blockSize * blockSize }

type header struct {
	version    uint32
	generation uint64
	logStart   int64 // in version 1
	size       int64
}

func (h header) encode() []byte {
	b := make([]byte, blockSize)
	copy(b, headerMagic)
	le.PutUint32(b[16:], h.version)
	le.PutUint64(b[24:], h.generation)
	le.PutUint64(b[32:], uint64(h.logStart))
	le.PutUint64(b[40:], uint64(h.size))
	le.PutUint32(b[60:], crc32.Checksum(b[:60], castagnoli))
	return b
}

// decodeHeader returns a *damage, or errors.ErrUnsupported for a newer version.
func decodeHeader(b []byte) (header, error) {
	if len(b) < headerSize || string(b[:16]) != headerMagic || le.Uint32(b[60:]) != crc32.Checksum(b[:60], castagnoli) {
		return header{}, &damage{0, "the header is not valid"}
	}
	if v := le.Uint32(b[16:]); v > version {
		return header{}, fmt.Errorf("%w: the journal has format version %d, and this program reads up to version %d; upgrade it", errors.ErrUnsupported, v, version)
	}
	h := header{le.Uint32(b[16:]), le.Uint64(b[24:]), int64(le.Uint64(b[32:])), int64(le.Uint64(b[40:]))}
	if h.version == 0 || h.size%blockSize != 0 || h.size < firstRegion && h.version > 1 || h.version == 1 && !h.onlyLap().fits(blockSize, h.size) {
		return header{}, &damage{0, "the header contradicts itself"}
	}
	return h, nil
}

// lap is one use of a region: a snapshot, and the flushes after it.
type lap struct {
	generation           uint64
	start, logStart, end int64
}

// onlyLap is that of a file of version 1.
func (h header) onlyLap() lap { return lap{h.generation, blockSize, h.logStart, h.size} }

func (l lap) fits(from, to int64) bool {
	return from <= l.start && l.start <= l.logStart && l.logStart <= l.end && l.end <= to && (l.start|l.logStart|l.end)%blockSize == 0
}

func (l lap) number() uint64 { return l.generation >> 32 }

func lapGeneration(number, random uint64) uint64 { return number<<32 | random&math.MaxUint32 }

// pointer returns the block at one of the pointers' places.
func (l lap) pointer(h header, at int64) []byte {
	frame := le.AppendUint64(newFrame(nil), l.generation)
	for _, place := range []int64{l.start, l.logStart, l.end} {
		frame = le.AppendUint64(frame, uint64(place))
	}
	return seal(frame, h.generation, at)
}

// decodePointer returns the zero lap for what is no pointer. It does not check
// the frame's own generation, which it returns.
func decodePointer(b []byte, at int64) (_ lap, fileGeneration uint64) {
	if len(b) < pointerSize || string(b[:4]) != frameMagic || le.Uint64(b[16:]) != uint64(at) ||
		le.Uint64(b[24:]) != pointerSize-frameHeaderSize || le.Uint32(b[4:]) != crc32.Checksum(b[8:pointerSize], castagnoli) {
		return lap{}, 0
	}
	l := lap{le.Uint64(b[32:]), int64(le.Uint64(b[40:])), int64(le.Uint64(b[48:])), int64(le.Uint64(b[56:]))}
	if !l.fits(firstRegion, math.MaxInt64) {
		return lap{}, 0
	}
	return l, le.Uint64(b[8:])
}

// damage is a place in the file that is not as it was written.
type damage struct {
	at   int64
	what string
}

func (d *damage) Error() string { return fmt.Sprintf("byte %d: %s", d.at, d.what) }

// newFrame reuses buf for a frame, to which the payload is then appended.
func newFrame(buf []byte) []byte { return append(buf[:0], make([]byte, frameHeaderSize)...) }

func payloadLength(frame []byte) uint64 { return le.Uint64(frame[24:]) & (1<<56 - 1) }

// seal fills in a frame's header and pads it to whole blocks.
func seal(frame []byte, generation uint64, at int64) []byte {
	copy(frame, frameMagic)
	le.PutUint64(frame[8:], generation)
	le.PutUint64(frame[16:], uint64(at))
	le.PutUint64(frame[24:], uint64(len(frame)-frameHeaderSize)|uint64(frame[snapshotMark])<<56)
	le.PutUint32(frame[4:], crc32.Checksum(frame[8:], castagnoli))
	return append(frame, make([]byte, roundUp(int64(len(frame)))-int64(len(frame)))...)
}

// The kinds of entry in a payload.
const (
	tagTopic = iota
	tagExtra
	tagDelete
	tagField
	tagPut // plus the partition
)

// The numbers of the fields.
const (
	fieldEpoch    = 1
	fieldProgress = 2
)

// noEpoch stands for an epoch that is unknown.
const noEpoch = -1

// encoder appends entries to a frame.
type encoder struct {
	frame []byte
	topic string
	extra extra
	epoch int32
}

func (e *encoder) setTopic(topic string) {
	if topic != e.topic {
		e.frame = appendString(append(e.frame, tagTopic), topic)
		e.topic, e.extra, e.epoch = topic, extra{}, noEpoch
	}
}

func (e *encoder) put(topic string, partition int32, offset int64, epoch int32, x extra) {
	e.setTopic(topic)
	if x.topicID != e.extra.topicID || x.metadata != e.extra.metadata {
		e.frame = appendString(appendString(append(e.frame, tagExtra), x.topicID), x.metadata)
	}
	if x.progress != e.extra.progress {
		e.frame = appendString(append(e.frame, tagField, fieldProgress), x.progress)
	}
	if e.extra = x; epoch != e.epoch {
		e.setEpoch(epoch)
	}
	e.frame = binary.AppendUvarint(binary.AppendUvarint(e.frame, uint64(partition)+tagPut), uint64(offset))
}

func (e *encoder) setEpoch(epoch int32) {
	var value []byte
	if epoch != noEpoch {
		value = binary.AppendUvarint(make([]byte, 0, binary.MaxVarintLen32), uint64(epoch))
	}
	e.frame, e.epoch = append(append(e.frame, tagField, fieldEpoch, byte(len(value))), value...), epoch
}

func (e *encoder) delete(topic string, partition int32) {
	e.setTopic(topic)
	e.frame = binary.AppendUvarint(append(e.frame, tagDelete), uint64(partition))
}

func appendString(b []byte, s string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// decoder reads a payload. After a mistake it is bad, and has nothing left.
type decoder struct {
	rest []byte
	bad  bool
}

// uvarint is [binary.Uvarint]. It takes a number of up to eight bytes in one step, since
// decoding them byte by byte would be most of what Open does.
func uvarint(b []byte) (v uint64, n int) {
	const more = 0x8080808080808080
	if len(b) < 8 || le.Uint64(b)&more == more {
		return binary.Uvarint(b)
	}
	v = le.Uint64(b)
	last := bits.TrailingZeros64(^v & more) // the top bit of the number's last byte
	v &= (1<<last - 1) &^ more
	v = v&0x007f007f007f007f | v&0x7f007f007f007f00>>1
	v = v&0x00003fff00003fff | v&0x3fff00003fff0000>>2
	return v&0x000000000fffffff | v&0x0fffffff00000000>>4, last/8 + 1
}

func (d *decoder) number(limit uint64) uint64 {
	v, n := uvarint(d.rest)
	if n <= 0 || v > limit {
		d.rest, d.bad = nil, true
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) bytes() []byte {
	n := d.number(math.MaxInt32)
	if n > uint64(len(d.rest)) {
		d.rest, d.bad = nil, true
		return nil
	}
	b := d.rest[:n]
	d.rest = d.rest[n:]
	return b
}
