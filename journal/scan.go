package journal

import (
	"errors"
	"hash/crc32"
	"io"
)

// scanner finds the frames of one file's current lap.
type scanner struct {
	file   file
	header header
	lap
	size      int64 // of the file, as far as it counts
	pointers  pointers
	readAhead int64
	last      landmark // of the frame that replay applied last

	buf   []byte // the file's bytes from bufAt on
	bufAt int64
}

// pointers is the bytes of both, to see whether a writer has changed one.
type pointers [2][pointerSize]byte

// newScanner reads the header and the pointers. With damage it still returns a
// scanner, which knows what could be read.
func newScanner(f file) (*scanner, error) {
	size, err := f.size()
	if err != nil {
		return nil, err
	}
	s := &scanner{file: f, size: size}
	b, err := s.read(0, headerSize)
	if err != nil {
		return nil, err
	}
	var broken error
	if s.header, broken = decodeHeader(b); errors.Is(broken, errors.ErrUnsupported) {
		return nil, broken
	}
	if s.header.version == 1 {
		s.lap = s.header.onlyLap()
	} else if err := s.findLap(broken == nil); err != nil {
		return nil, err
	}
	switch {
	case broken != nil:
		return s, broken
	case size < s.header.size:
		return s, &damage{size, "the file is cut short"}
	case s.lap == lap{}:
		return s, &damage{firstPointer, "neither pointer is valid"}
	}
	s.size = s.header.size
	return s, nil
}

// findLap follows the newer of the valid pointers.
func (s *scanner) findLap(haveHeader bool) (err error) {
	if s.pointers, err = readPointers(s.file); err != nil {
		return err
	}
	for i, at := range []int64{firstPointer, secondPointer} {
		l, generation := decodePointer(s.pointers[i][:], at)
		ours := !haveHeader || generation == s.header.generation && l.end <= s.header.size
		if ours && (s.lap == lap{} || l.number() > s.number()) {
			s.lap = l
		}
	}
	return nil
}

func readPointers(f file) (p pointers, _ error) {
	var b [blockSize + pointerSize]byte
	if _, err := f.ReadAt(b[:], firstPointer); err != nil && !errors.Is(err, io.EOF) {
		return p, err
	}
	return pointers{[pointerSize]byte(b[:]), [pointerSize]byte(b[blockSize:])}, nil
}

// hasBothPointers is false after a lap's start was torn, or a pointer damaged.
func (s *scanner) hasBothPointers() bool {
	first, _ := decodePointer(s.pointers[0][:], firstPointer)
	second, _ := decodePointer(s.pointers[1][:], secondPointer)
	return s.header.version == 1 || first == second
}

// limit is where the lap's region ends, or the file if that is sooner.
func (s *scanner) limit() int64 { return min(s.end, s.size) }

// read returns n bytes, or fewer at the end of the file, until the next read.
func (s *scanner) read(at, n int64) ([]byte, error) {
	n = max(0, min(n, s.size-at))
	if n == 0 {
		return nil, nil
	}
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
	payload    []byte
	end        int64
	checksum   uint32
	inSnapshot bool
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
	if at >= s.limit() || !s.startsFrame(b) || le.Uint64(b[16:]) != uint64(at) {
		return nil, err
	}
	length := payloadLength(b)
	if length > uint64(s.limit()-at-frameHeaderSize) {
		return nil, nil
	}
	n := frameHeaderSize + int64(length)
	if b, err = s.read(at, n); int64(len(b)) < n || le.Uint32(b[4:]) != crc32.Checksum(b[8:], castagnoli) {
		return nil, err
	}
	return &frame{b[frameHeaderSize:], at + roundUp(n), le.Uint32(b[4:]), b[snapshotMark] != 0}, nil
}

// anyFrameAt is frameAt for a frame of whichever lap. Of that it gives the generation.
func (s *scanner) anyFrameAt(at int64) (*frame, lap, error) {
	b, err := s.read(at, frameHeaderSize)
	if len(b) < frameHeaderSize {
		return nil, lap{}, err
	}
	defer func(current lap) { s.lap = current }(s.lap)
	s.lap = lap{generation: le.Uint64(b[8:]), end: s.size}
	f, err := s.frameAt(at)
	return f, s.lap, err
}

// checkPointers finds them outdated if the other region has a flush of a later lap. A
// snapshot alone is of a lap whose start was interrupted.
func (s *scanner) checkPointers() error {
	at := int64(firstRegion)
	if s.start == firstRegion {
		at = s.end
	}
	for s.header.version != 1 {
		f, of, err := s.anyFrameAt(at)
		if f == nil || of.number() <= s.number() {
			return err
		}
		if !f.inSnapshot {
			return &damage{firstPointer, "both pointers are outdated"}
		}
		at = f.end
	}
	return nil
}

func (s *scanner) startsFrame(b []byte) bool {
	magic := frameMagic
	if s.header.version == 1 {
		magic = frameMagic1
	}
	return len(b) == frameHeaderSize && string(b[:4]) == magic && le.Uint64(b[8:]) == s.generation
}

// nextFrame returns the place of the first valid frame after the block at, or 0.
func (s *scanner) nextFrame(at int64) (int64, error) {
	for at += blockSize; at < s.limit(); at += blockSize {
		if f, err := s.frameAt(at); f != nil || err != nil {
			return at, err
		}
	}
	return 0, nil
}

// unwritten reports whether this block and the next start as they did before the
// lap: with zeros or, in a region that is used again, with neither half of this lap's
// generation.
func (s *scanner) unwritten(at int64) bool {
	reused := s.header.version != 1 && s.number() >= 2
	for _, at := range []int64{at, at + blockSize} {
		b, err := s.read(at, min(frameHeaderSize, s.limit()-at))
		ours := len(b) == frameHeaderSize && (le.Uint32(b[8:]) == uint32(s.generation) || uint64(le.Uint32(b[12:])) == s.number())
		if err != nil || reused && ours || !reused && string(b) != string(zeros[:len(b)]) {
			return false
		}
	}
	return true
}

// replay applies the frames from at on. It returns where the next frame belongs,
// and whether Close's frame is there. If resumed is set, an earlier replay has
// searched the rest of the file already.
func (s *scanner) replay(into state, at int64, resumed bool) (end int64, closed bool, err error) {
	if !resumed {
		if err := s.checkPointers(); err != nil {
			return 0, false, err
		}
	}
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
		case !into.apply(f.payload, s.header.version):
			return 0, false, &damage{at, "a frame has the right checksum and makes no sense"}
		}
		s.last, at = landmark{at, f.checksum}, f.end
	}
}
