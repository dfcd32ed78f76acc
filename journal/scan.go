package journal

import (
	"errors"
	"hash/crc32"
	"io"
)

// scanner finds the frames of one file.
type scanner struct {
	file file
	header
	readAhead int64
	last      landmark // of the frame that replay applied last

	buf   []byte // the file's bytes from bufAt on
	bufAt int64
}

// newScanner reads the header. With a damaged one it still returns a scanner,
// which knows only the file's size.
func newScanner(f file) (*scanner, error) {
	size, err := f.size()
	if err != nil {
		return nil, err
	}
	s := &scanner{file: f, header: header{size: size}}
	b, err := s.read(0, headerSize)
	if err != nil {
		return nil, err
	}
	h, err := decodeHeader(b)
	if err != nil {
		return s, err
	}
	if s.header = h; size < h.size {
		s.size = size
		return s, &damage{size, "the file is cut short"}
	}
	return s, nil
}

// read returns n bytes, or fewer at the end of the file, until the next read.
func (s *scanner) read(at, n int64) ([]byte, error) {
	n = max(0, min(n, s.size-at))
	if at < s.bufAt || at+n > s.bufAt+int64(len(s.buf)) {
		// A reader that only looks for news reads little, and a recovery a lot.
		s.readAhead = min(max(4*s.readAhead, frameHeaderSize), 128<<10)
		size := max(0, min(max(n, s.readAhead), s.size-at))
		if int64(cap(s.buf)) < size {
			s.buf = make([]byte, size)
		}
		got, err := s.file.ReadAt(s.buf[:size], at)
		if s.buf, s.bufAt = s.buf[:got], at; err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		n = min(n, int64(got))
	}
	return s.buf[at-s.bufAt:][:n], nil
}

// frame is a valid frame. Its payload lasts until the next read.
type frame struct {
	payload  []byte
	end      int64
	checksum uint32
}

// endsLog reports whether there is no frame, or only Close's.
func (f *frame) endsLog() bool { return f == nil || len(f.payload) == 0 }

// landmark tells a frame from another that has taken its place.
type landmark struct {
	at       int64 // 0 for no frame
	checksum uint32
}

func (s *scanner) stillHas(m landmark) bool {
	if m.at == 0 {
		return true
	}
	b, _ := s.read(m.at, frameHeaderSize)
	return len(b) == frameHeaderSize && le.Uint32(b[4:]) == m.checksum
}

// frameAt returns nil if no valid frame starts at that place.
func (s *scanner) frameAt(at int64) (*frame, error) {
	b, err := s.read(at, frameHeaderSize)
	if len(b) < frameHeaderSize || string(b[:4]) != frameMagic || le.Uint64(b[8:]) != s.generation || le.Uint64(b[16:]) != uint64(at) {
		return nil, err
	}
	length := le.Uint64(b[24:])
	if length > uint64(s.size-at-frameHeaderSize) {
		return nil, nil
	}
	n := frameHeaderSize + int64(length)
	if b, err = s.read(at, n); int64(len(b)) < n || le.Uint32(b[4:]) != crc32.Checksum(b[8:], castagnoli) {
		return nil, err
	}
	return &frame{b[frameHeaderSize:], at + roundUp(n), le.Uint32(b[4:])}, nil
}

// nextFrame returns the place of the first valid frame after the block at, or 0.
func (s *scanner) nextFrame(at int64) (int64, error) {
	for at += blockSize; at < s.size; at += blockSize {
		if f, err := s.frameAt(at); f != nil || err != nil {
			return at, err
		}
	}
	return 0, nil
}

// unwritten reports whether this block and the next still start with zeros.
func (s *scanner) unwritten(at int64) bool {
	for _, at := range []int64{at, at + blockSize} {
		b, err := s.read(at, frameHeaderSize)
		if err != nil || string(b) != string(zeros[:len(b)]) {
			return false
		}
	}
	return true
}

// replay applies the frames from at on. It returns where the next frame belongs,
// and whether Close's frame is there. If resumed is set, an earlier replay has
// searched the rest of the file already.
func (s *scanner) replay(into state, at int64, resumed bool) (end int64, closed bool, err error) {
	for {
		f, err := s.frameAt(at)
		if f.endsLog() && err == nil {
			if at < s.logStart {
				return 0, false, &damage{at, "a frame of the snapshot is not valid"}
			}
			// Close's frame is no proof of the end: the disk may have lost the write
			// that took its place.
			closed, rest := f != nil, at
			if closed {
				rest = f.end
			}
			if resumed && s.unwritten(rest) {
				return at, closed, nil
			}
			if later, err := s.nextFrame(at); later == 0 || err != nil {
				return at, closed, err
			}
			// A live writer may have finished this frame since. It has if it has
			// written a later one, so a second look settles the matter.
			s.buf = s.buf[:0]
			if f, err = s.frameAt(at); f.endsLog() && err == nil {
				err = &damage{at, "a frame is not valid, and a later one is"}
			}
		}
		switch {
		case err != nil:
			return 0, false, err
		case !into.apply(f.payload):
			return 0, false, &damage{at, "a frame has the right checksum and makes no sense"}
		}
		s.last, at = landmark{at, f.checksum}, f.end
	}
}
