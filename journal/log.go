package journal

import (
	"errors"
	"io/fs"
	"math/rand/v2"
)

// geometry sizes the files. Tests make it small.
type geometry struct {
	firstLog      int64 // the room for frames in a writer's first file
	fullLog       int64 // which grows to this, or to twice the snapshot, in each of two regions
	snapshotFrame int   // the payload at which a snapshot starts a new frame, so that damage costs little
	random        func() uint64
}

var defaults = geometry{firstLog: 64 << 10, fullLog: 2 << 20, snapshotFrame: 60 << 10, random: rand.Uint64}

// log is the writer's side of the file. One goroutine at a time may use it.
type log struct {
	vol volume
	geometry
	file   file
	header header
	lap    lap
	end    int64 // where the next frame goes
	closed bool  // Close's frame is there
}

// recover reads the file, or makes it, and returns a state that is durable.
func (l *log) recover() (state, error) {
	st := state{}
	f, err := l.vol.open(fileName, true)
	if errors.Is(err, fs.ErrNotExist) {
		return st, l.rewrite(st)
	}
	// Another user, such as root, may have written the file. Ours then replaces it.
	foreign := errors.Is(err, fs.ErrPermission)
	if foreign {
		f, err = l.vol.open(fileName, false)
	}
	if err != nil {
		return nil, err
	}
	l.file = f
	s, err := newScanner(f)
	if err != nil {
		return nil, err
	}
	if l.end, l.closed, err = s.replay(st, s.start, false); err != nil {
		return nil, err
	}
	if !l.closed || foreign || !s.hasBothPointers() {
		return st, l.rewrite(st)
	}
	// No flush failed here. These syncs are for a file that someone has copied in.
	l.header, l.lap = s.header, s.lap
	if err := f.sync(); err != nil {
		return nil, err
	}
	return st, l.vol.syncDir()
}

// append makes one frame durable. st is the state before it.
func (l *log) append(frame []byte, st state) error {
	// One block stays free, for Close's frame.
	if need := roundUp(int64(len(frame))) + blockSize; l.end+need > l.lap.end || l.header.version < version {
		if err := l.makeRoom(st, need); err != nil {
			return err
		}
	}
	if err := l.write(frame); err != nil {
		return err
	}
	return l.vol.check(l.file)
}

func (l *log) write(frame []byte) error {
	frame = seal(frame, l.lap.generation, l.end)
	l.closed = false
	if _, err := l.file.WriteAt(frame, l.end); err != nil {
		return err
	}
	l.end += int64(len(frame))
	return l.file.sync()
}

// markClosed may be called only if no write has failed.
func (l *log) markClosed() error {
	if l.closed || l.end == l.lap.end {
		return nil
	}
	return l.write(newFrame(nil))
}

// makeRoom starts a lap that holds st and has room for need bytes: in the file's
// other region, if there is one of about the right size.
func (l *log) makeRoom(st state, need int64) error {
	snap := l.snapshot(st)
	region, wanted := l.lap.end-l.lap.start, max(l.fullRoom(snap), 2*need)
	if room := region - snap.size; l.header.version < version || l.header.size != firstRegion+2*region || room < wanted/2 || room > 4*wanted {
		return l.replace(snap, need)
	}
	start := int64(firstRegion)
	if l.lap.start == firstRegion {
		start += region
	}
	next := lap{lapGeneration(l.lap.number()+1, l.random()), start, start + snap.size, start + region}
	w := writer{file: l.file}
	w.snapshot(snap, next)
	w.sync()
	w.write(next.pointer(l.header, firstPointer), firstPointer)
	w.sync()
	w.write(next.pointer(l.header, secondPointer), secondPointer) // the caller's flush takes it along
	l.lap, l.end, l.closed = next, next.logStart, false
	return w.err
}

// snapshot is every position, in frames that are not sealed yet.
type snapshot struct {
	frames [][]byte
	size   int64
}

func (l *log) snapshot(st state) (snap snapshot) {
	e := encoder{frame: newFrame(nil)}
	endFrame := func() {
		snap.frames, snap.size = append(snap.frames, e.frame), snap.size+roundUp(int64(len(e.frame)))
		e = encoder{frame: newFrame(make([]byte, 0, roundUp(int64(len(e.frame)))))}
	}
	st.each(func(topic string, partition int32, p entry) {
		if e.put(topic, partition, p.offset, p.epoch, *p.extra); len(e.frame) >= l.snapshotFrame {
			endFrame()
		}
	})
	if len(e.frame) > frameHeaderSize {
		endFrame()
	}
	return snap
}

func (l *log) fullRoom(snap snapshot) int64 { return max(l.fullLog, 2*snap.size) }

// rewrite replaces the file by one that holds st.
func (l *log) rewrite(st state) error { return l.replace(l.snapshot(st), 0) }

// replace makes a new file, with room for need bytes.
func (l *log) replace(snap snapshot, need int64) error {
	if l.file != nil {
		// Renaming over a file that is no longer ours would destroy another's commits.
		if err := l.vol.check(l.file); err != nil {
			return err
		}
	}
	f, err := l.vol.create(newName)
	if err != nil {
		return err
	}
	h, first, err := l.fill(f, snap, need)
	// Windows renames no file that is open for writing.
	if err = errors.Join(err, f.Close(), l.release()); err == nil {
		err = l.vol.rename(newName, fileName)
	}
	if err != nil {
		_ = l.vol.remove(newName)
		return err
	}
	if err := l.vol.syncDir(); err != nil {
		return err
	}
	if f, err = l.vol.open(fileName, true); err != nil {
		return err
	}
	l.file, l.header, l.lap, l.end, l.closed = f, h, first, first.logStart, false
	return nil
}

var zeros [blockSize]byte

// fill writes a whole file and syncs it.
func (l *log) fill(f file, snap snapshot, need int64) (header, lap, error) {
	// The room grows with use: a writer that commits little stays small and opens
	// fast, and a busy one comes to a file that it never has to replace.
	room, regions := max(l.firstLog, 8*(l.lap.end-l.lap.logStart)), int64(1)
	if full := l.fullRoom(snap); room >= full {
		room, regions = full, 2
	}
	region := snap.size + max(room, 2*need)
	h := header{version: version, generation: l.random(), size: firstRegion + regions*region}
	first := lap{lapGeneration(0, l.random()), firstRegion, firstRegion + snap.size, firstRegion + region}

	w := writer{file: f}
	w.write(h.encode(), 0)
	w.write(first.pointer(h, firstPointer), firstPointer)
	w.write(first.pointer(h, secondPointer), secondPointer)
	w.snapshot(snap, first)
	// Real zeros: space that is only reserved needs a metadata flush when written. Block
	// by block, which keeps the page cache's units small and quick to flush.
	for at := first.logStart; at < h.size; at += blockSize {
		w.write(zeros[:], at)
	}
	w.sync()
	return h, first, w.err
}

// writer stops at its first error.
type writer struct {
	file file
	err  error
}

func (w *writer) write(b []byte, at int64) {
	if w.err == nil {
		_, w.err = w.file.WriteAt(b, at)
	}
}

func (w *writer) snapshot(snap snapshot, of lap) {
	at := of.start
	for _, frame := range snap.frames {
		frame[snapshotMark] = 1
		frame = seal(frame, of.generation, at)
		w.write(frame, at)
		at += int64(len(frame))
	}
}

func (w *writer) sync() {
	if w.err == nil {
		w.err = w.file.sync()
	}
}

func (l *log) release() error {
	f := l.file
	if l.file = nil; f == nil {
		return nil
	}
	return f.Close()
}
