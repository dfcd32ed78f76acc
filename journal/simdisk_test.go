package journal

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
)

const sectorSize = 512

var (
	errInjected = errors.New("injected I/O error")
	errKilled   = errors.New("the process is dead")
)

// simDisk is a directory with a page cache in front of it. Only a sync that
// succeeds promises that anything has left the cache.
type simDisk struct {
	// before runs ahead of each operation, with the disk unlocked, and may fail it.
	// errKilled leaves the disk as it is; any other error lets a part happen.
	before func(op simOp) error
	simDefects

	mu      sync.Mutex
	rng     *rand.Rand
	names   simNames   // as programs see them
	stored  simNames   // as the medium has them
	pending []simNames // unsynced changes, each atomic; nil removes a name
	handles int
}

// simDefects take away one precaution each, to show that the tests miss it.
type simDefects struct {
	skipSync    string // for files opened under this name
	skipDirSync bool
	shareBlocks bool // a write to the journal also rewrites the block before it
}

type simOp string

// changes reports whether a power cut after op can differ from one before it.
func (op simOp) changes() bool {
	return op != "open" && op != "read" && op != "size" && op != "check" && op != "close"
}

type simNames map[string]*simInode

func (n simNames) apply(change simNames) {
	for name, node := range change {
		if n[name] = node; node == nil {
			delete(n, name)
		}
	}
}

type simInode struct {
	cache, medium []byte
	dirty         []int // where the sectors start that the next sync writes
}

func padTo(b []byte, size int) []byte { return append(b, make([]byte, max(0, size-len(b)))...) }

// writeBack copies each dirty sector to medium, with the given chance.
func (n *simInode) writeBack(medium []byte, rng *rand.Rand, chance float64) []byte {
	if rng.Float64() < chance {
		medium = padTo(medium, len(n.cache))
	}
	for _, at := range n.dirty {
		if at < len(medium) && rng.Float64() < chance {
			copy(medium[at:], n.cache[at:min(at+sectorSize, len(n.cache))])
		}
	}
	return medium
}

func newSimDisk(seed uint64) *simDisk {
	return &simDisk{rng: rand.New(rand.NewPCG(seed, 0)), names: simNames{}, stored: simNames{}}
}

// simDiskWith returns a disk that durably holds a copy of this journal.
func simDiskWith(journal []byte) *simDisk {
	d := newSimDisk(0)
	d.install(fileName, bytes.Clone(journal))
	return d
}

func (d *simDisk) install(name string, b []byte) {
	d.names[name] = &simInode{cache: b, medium: bytes.Clone(b)}
	d.stored[name] = d.names[name]
}

// contents returns the cached bytes themselves, or nil.
func (d *simDisk) contents(name string) []byte {
	if n := d.names[name]; n != nil {
		return n.cache
	}
	return nil
}

// powerCut says what becomes of all that was not synced.
type powerCut struct {
	sectors, entries float64 // the chance that each is kept
	shred            bool    // a block that was being written is garbage, all of it
}

var powerCuts = []powerCut{{0, 0, false}, {1, 1, false}, {0, 1, false}, {0.5, 0.5, false}, {0.9, 0.5, false}, {1, 0.5, true}}

// after returns the disk that a machine would find after the cut. d is not changed.
func (d *simDisk) after(cut powerCut) *simDisk {
	d.mu.Lock()
	defer d.mu.Unlock()
	found := newSimDisk(d.rng.Uint64())
	found.simDefects = d.simDefects
	names := maps.Clone(d.stored)
	for _, change := range d.pending {
		if found.rng.Float64() < cut.entries {
			names.apply(change)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		n := names[name]
		b := n.writeBack(bytes.Clone(n.medium), found.rng, cut.sectors)
		if cut.shred {
			for _, at := range n.dirty {
				copy(b[at-at%blockSize:], garbageBlock)
			}
		}
		found.install(name, b)
	}
	return found
}

var garbageBlock = bytes.Repeat([]byte{0xa5}, blockSize)

// evict drops the clean pages, and with them what a failed sync left readable.
func (d *simDisk) evict() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, n := range d.names {
		n.cache = n.writeBack(padTo(bytes.Clone(n.medium), len(n.cache)), rand.New(rand.NewPCG(0, 0)), 1)
	}
}

// do runs one operation. It is told if it is to fail.
func (d *simDisk) do(op simOp, run func(failing bool) error) error {
	var injected error
	if d.before != nil {
		injected = d.before(op)
	}
	if errors.Is(injected, errKilled) {
		return injected
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := run(injected != nil); injected == nil {
		return err
	}
	return injected
}

// change alters the directory. One that reports failure may have happened.
func (d *simDisk) change(c simNames, failing bool) {
	if !failing || d.rng.IntN(2) == 0 {
		d.names.apply(c)
		d.pending = append(d.pending, c)
	}
}

func (d *simDisk) path(name string) string { return "sim/" + name }

func (d *simDisk) create(name string) (f file, err error) {
	err = d.do("create", func(failing bool) error {
		n := &simInode{}
		if d.change(simNames{name: n}, failing); !failing {
			d.handles++
			f = &simFile{d, n, name, true}
		}
		return nil
	})
	return f, err
}

func (d *simDisk) open(name string, writable bool) (f file, err error) {
	err = d.do("open", func(failing bool) error {
		if failing || d.names[name] == nil {
			return fs.ErrNotExist
		}
		d.handles++
		f = &simFile{d, d.names[name], name, writable}
		return nil
	})
	return f, err
}

func (d *simDisk) rename(from, to string) error {
	return d.do("rename", func(failing bool) error {
		if d.names[from] == nil {
			return fs.ErrNotExist
		}
		d.change(simNames{from: nil, to: d.names[from]}, failing)
		return nil
	})
}

func (d *simDisk) remove(name string) error {
	return d.do("remove", func(failing bool) error {
		if d.names[name] == nil {
			return fs.ErrNotExist
		}
		d.change(simNames{name: nil}, failing)
		return nil
	})
}

func (d *simDisk) syncDir() error {
	return d.do("syncDir", func(failing bool) error {
		if d.skipDirSync {
			return nil
		}
		for _, change := range d.pending {
			if !failing || d.rng.IntN(2) == 0 {
				d.stored.apply(change)
			}
		}
		d.pending = nil
		return nil
	})
}

func (d *simDisk) check(writing file) error {
	return d.do("check", func(bool) error {
		if writing.(*simFile).node != d.names[fileName] {
			return errors.New("the journal was replaced")
		}
		return nil
	})
}

func (d *simDisk) close() error { return nil }

type simFile struct {
	disk     *simDisk
	node     *simInode
	name     string
	writable bool
}

func (f *simFile) ReadAt(b []byte, at int64) (n int, err error) {
	err = f.disk.do("read", func(failing bool) error {
		if !failing && at < int64(len(f.node.cache)) {
			n = copy(b, f.node.cache[at:])
		}
		if n < len(b) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (f *simFile) WriteAt(b []byte, at int64) (n int, err error) {
	err = f.disk.do("write", func(failing bool) error {
		if !f.writable {
			return fs.ErrPermission
		}
		if n = len(b); failing {
			n = f.disk.rng.IntN(n + 1)
		}
		from, to := int(at), int(at)+n
		f.node.cache = padTo(f.node.cache, to)
		copy(f.node.cache[from:], b[:n])
		if f.disk.shareBlocks && f.name == fileName {
			from -= blockSize
		}
		for from -= from % sectorSize; from < to; from += sectorSize {
			f.node.dirty = append(f.node.dirty, from)
		}
		return nil
	})
	return n, err
}

// sync fails as Linux does: the pages count as clean and stay readable, so no
// later sync writes them.
func (f *simFile) sync() error {
	return f.disk.do("sync", func(failing bool) error {
		if f.disk.skipSync == f.name {
			return nil
		}
		chance := 1.0
		if failing {
			chance = []float64{0, 0, 0.5, 1}[f.disk.rng.IntN(4)]
		}
		f.node.medium, f.node.dirty = f.node.writeBack(f.node.medium, f.disk.rng, chance), nil
		return nil
	})
}

func (f *simFile) size() (n int64, err error) {
	err = f.disk.do("size", func(bool) error {
		n = int64(len(f.node.cache))
		return nil
	})
	return n, err
}

func (f *simFile) Close() error {
	return f.disk.do("close", func(bool) error {
		f.disk.handles--
		f.writable = false
		return nil
	})
}

// tiny makes a journal compact every few commits, into a snapshot of several frames.
func (d *simDisk) tiny() geometry {
	g := defaults
	g.firstLog, g.fullLog, g.snapshotFrame = 4*blockSize, 5*blockSize, 2000
	g.random = func() uint64 {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.rng.Uint64()
	}
	return g
}

func (d *simDisk) writer() (*Store, error) { return open(d, false, d.tiny()) }

func (d *simDisk) reader() (*Store, error) { return open(d, true, d.tiny()) }
