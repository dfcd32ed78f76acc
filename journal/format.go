package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
)

const (
	version   = 1
	blockSize = 4096

	headerMagic = "\xffoffsetjournal\r\n"
	headerSize  = 64

	frameMagic      = "\xffOJF"
	frameHeaderSize = 32
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func roundUp(n int64) int64 { return (n + blockSize - 1) / blockSize * blockSize }

type header struct {
	generation uint64
	logStart   int64
	size       int64
}

func (h header) encode() []byte {
	b := make([]byte, blockSize)
	copy(b, headerMagic)
	le.PutUint32(b[16:], version)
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
		return header{}, fmt.Errorf("%w: the journal has format version %d, and this program reads version %d; upgrade it", errors.ErrUnsupported, v, version)
	}
	h := header{le.Uint64(b[24:]), int64(le.Uint64(b[32:])), int64(le.Uint64(b[40:]))}
	if le.Uint32(b[16:]) != version || h.logStart < blockSize || h.size < h.logStart || h.logStart%blockSize != 0 || h.size%blockSize != 0 {
		return header{}, &damage{0, "the header contradicts itself"}
	}
	return h, nil
}

// damage is a place in the file that is not as it was written.
type damage struct {
	at   int64
	what string
}

func (d *damage) Error() string { return fmt.Sprintf("byte %d: %s", d.at, d.what) }

// newFrame reuses buf for a frame, to which the payload is then appended.
func newFrame(buf []byte) []byte { return append(buf[:0], make([]byte, frameHeaderSize)...) }

// seal fills in a frame's header and pads it to whole blocks.
func seal(frame []byte, generation uint64, at int64) []byte {
	copy(frame, frameMagic)
	le.PutUint64(frame[8:], generation)
	le.PutUint64(frame[16:], uint64(at))
	le.PutUint64(frame[24:], uint64(len(frame)-frameHeaderSize))
	le.PutUint32(frame[4:], crc32.Checksum(frame[8:], castagnoli))
	return append(frame, make([]byte, roundUp(int64(len(frame)))-int64(len(frame)))...)
}

// The kinds of entry in a payload.
const (
	tagTopic = iota
	tagExtra
	tagDelete
	tagPut // plus the partition
)

// encoder appends entries to a frame.
type encoder struct {
	frame []byte
	topic string
	extra extra
}

func (e *encoder) setTopic(topic string) {
	if topic != e.topic {
		e.frame = appendString(append(e.frame, tagTopic), topic)
		e.topic, e.extra = topic, extra{}
	}
}

func (e *encoder) put(topic string, partition int32, offset int64, x extra) {
	e.setTopic(topic)
	if x != e.extra {
		e.frame = appendString(appendString(append(e.frame, tagExtra), x.topicID), x.metadata)
		e.extra = x
	}
	e.frame = binary.AppendUvarint(binary.AppendUvarint(e.frame, uint64(partition)+tagPut), uint64(offset))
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

func (d *decoder) number(limit uint64) uint64 {
	v, n := binary.Uvarint(d.rest)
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
