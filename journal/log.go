package journal

import (
	"errors"
	"io/fs"
	"math/rand/v2"
)

// geometry sizes the files. Tests make it small.
type geometry struct {
	firstLog      int64 // the room for frames in a writer's first file
	fullLog       int64 // which grows to this, or to twice the snapshot
	snapshotFrame int   // the payload at which a snapshot starts a new frame, so that damage costs little
	generation    func() uint64
}

var defaults = geometry{firstLog: 64 << 10, fullLog: 4 << 20, snapshotFrame: 60 << 10, generation: rand.Uint64}

// log is the writer's side of the file. One goroutine at a time may use it.
type log struct {
	vol volume
	geometry
	file file
	header
	end    int64 // where the next frame goes
	closed bool  // Close's frame is there
}

// recover reads the file, or makes it, and returns a state that is durable.
func (l *log) recover() (state, error) {
	st := state{}
	f, err := l.vol.open(fileName, true)
	if errors.Is(err, fs.ErrNotExist) {
		return st, l.rewrite(st, 0)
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
	if l.end, l.closed, err = s.replay(st, blockSize, false); err != nil {
		return nil, err
	}
	if !l.closed || foreign {
		return st, l.rewrite(st, 0)
	}
	// No flush failed here. These syncs are for a file that someone has copied in.
	l.header = s.header
	if err := f.sync(); err != nil {
		return nil, err
	}
	return st, l.vol.syncDir()
}

// append makes one frame durable. st is the state before it.
func (l *log) append(frame []byte, st state) error {
	// One block stays free, for Close's frame.
	if need := roundUp(int64(len(frame))) + blockSize; l.end+need > l.size {
		if err := l.rewrite(st, need); err != nil {
			return err
		}
	}
	if err := l.write(frame); err != nil {
		return err
	}
	return l.vol.check(l.file)
}

func (l *log) write(frame []byte) error {
	frame = seal(frame, l.header.generation, l.end)
	l.closed = false
	if _, err := l.file.WriteAt(frame, l.end); err != nil {
		return err
	}
	l.end += int64(len(frame))
	return l.file.sync()
}

// markClosed may be called only if no write has failed.
func (l *log) markClosed() error {
	if l.closed || l.end == l.size {
		return nil
	}
	return l.write(newFrame(nil))
}

// rewrite replaces the file by one that holds st and has room for need bytes.
func (l *log) rewrite(st state, need int64) error {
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
	h, err := l.fill(f, st, need)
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
	l.file, l.header, l.end, l.closed = f, h, h.logStart, false
	return nil
}

var zeros [64 << 10]byte

// fill writes a whole file and syncs it.
func (l *log) fill(f file, st state, need int64) (h header, err error) {
	h = header{generation: l.geometry.generation(), logStart: blockSize}
	write := func(b []byte, at int64) {
		if err == nil {
			_, err = f.WriteAt(b, at)
		}
	}
	e := encoder{frame: newFrame(nil)}
	endFrame := func() {
		frame := seal(e.frame, h.generation, h.logStart)
		write(frame, h.logStart)
		h.logStart += int64(len(frame))
		e = encoder{frame: newFrame(frame)}
	}
	st.each(func(topic string, partition int32, p entry) {
		if e.put(topic, partition, p.offset, *p.extra); len(e.frame) >= l.snapshotFrame {
			endFrame()
		}
	})
	if len(e.frame) > frameHeaderSize {
		endFrame()
	}

	// The room grows with use: a writer that commits little stays small and opens
	// fast, and a busy one spreads each rewrite over many flushes.
	room := min(max(l.firstLog, 8*(l.size-l.logStart)), max(l.fullLog, 2*h.logStart))
	h.size = h.logStart + max(room, 2*need)
	// Real zeros: space that is only reserved needs a metadata flush when written.
	for at := h.logStart; at < h.size; at += int64(len(zeros)) {
		write(zeros[:min(int64(len(zeros)), h.size-at)], at)
	}
	if write(h.encode(), 0); err != nil {
		return h, err
	}
	return h, f.sync()
}

func (l *log) release() error {
	f := l.file
	if l.file = nil; f == nil {
		return nil
	}
	return f.Close()
}
