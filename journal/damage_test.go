package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/valid"
)

// sample is a small journal: a snapshot of one frame, then three flushes, of
// which the second takes two blocks.
type sample struct {
	lap
	size   int64
	file   []byte
	frames []sampleFrame // without Close's
	closed bool
}

type sampleFrame struct {
	at, end int64 // without the padding
	batch   model
}

func newSample(t testing.TB, closed bool) sample {
	d := newSimDisk(7)
	g := d.tiny()
	g.firstLog, g.fullLog = 6*blockSize, 7*blockSize
	batches := []model{batchOf(0, 3), batchOf(1, 0), batchOf(2, 2030), batchOf(4, 5)}
	s, err := open(d, false, g)
	require.NoError(t, err)
	require.NoError(t, s.Commit(t.Context(), batches[0]...))
	s, err = open(d, false, g)
	require.NoError(t, err)
	for _, batch := range batches[1:] {
		require.NoError(t, s.Commit(t.Context(), batch...))
	}
	if closed {
		require.NoError(t, s.Close())
	}
	j := sample{file: d.contents(fileName), closed: closed}
	j.lap, j.size = s.log.lap, s.log.header.size
	at := int64(firstRegion)
	for _, batch := range batches {
		end := at + frameHeaderSize + int64(payloadLength(j.file[at:]))
		j.frames = append(j.frames, sampleFrame{at, end, batch})
		at = roundUp(end)
	}
	require.EqualValues(t, 8*blockSize, at)
	require.Equal(t, j.frames[1].at, j.logStart)
	return j
}

// upTo is the state after the first n frames.
func (j sample) upTo(n int) (m model) {
	for _, f := range j.frames[:n] {
		m = m.with(f.batch...)
	}
	return m
}

// salvaged is the state without one frame, and the part of it written since.
func (j sample) salvaged(lost int) (all, current model) {
	all = j.upTo(lost)
	for _, f := range j.frames[lost+1:] {
		all, current = all.with(f.batch...), current.with(f.batch...)
	}
	return all, current
}

// requireIntact checks that a reader, Salvage and a writer all find want.
func requireIntact(t *testing.T, file []byte, want model) {
	t.Helper()
	d := simDiskWith(file)
	requireHolds(t, d.reader, want)
	report, err := salvage(d, d.tiny())
	require.NoError(t, err)
	require.Equal(t, Report{Current: want}, report)
	require.True(t, len(d.names) == 1 && bytes.Equal(file, d.contents(fileName)), "Salvage changed a sound journal")
	requireHolds(t, d.writer, want)
}

// requireDamaged checks that the file is refused for the byte named, and that
// Salvage reports the byte reported and recovers all, of which current is certain.
func requireDamaged(t *testing.T, file []byte, named, reported int64, all, current model) {
	t.Helper()
	d := simDiskWith(file)
	for _, open := range []func() (*Store, error){d.reader, d.writer} {
		_, err := open()
		require.ErrorIs(t, err, offsetstore.ErrCorrupt)
		require.ErrorContains(t, err, fmt.Sprintf("%s, byte %d:", d.path(fileName), named))
	}
	want := Report{Kept: d.path(fileName + ".damaged-1"), Damaged: []int64{reported}, Current: current}
	for _, p := range all {
		if !slices.Contains(current, p) {
			want.Doubtful = append(want.Doubtful, p)
		}
	}
	report, err := salvage(d, d.tiny())
	require.NoError(t, err)
	require.Equal(t, want, report)
	require.True(t, bytes.Equal(file, d.contents(fileName+".damaged-1")), "the copy differs")
	require.Zero(t, d.handles)
	requireHolds(t, d.writer, all)
}

// requireFrameLost checks what becomes of a file in which only frame i is not valid.
func (j sample) requireFrameLost(t *testing.T, file []byte, i int) {
	t.Helper()
	if all, current := j.salvaged(i); j.closed || i < len(j.frames)-1 {
		requireDamaged(t, file, j.frames[i].at, j.frames[i].at, all, current)
	} else {
		requireIntact(t, file, all)
	}
}

func eachSample(t *testing.T, test func(*testing.T, sample)) {
	for _, closed := range []bool{true, false} {
		t.Run(fmt.Sprintf("closed=%t", closed), func(t *testing.T) {
			t.Parallel()
			test(t, newSample(t, closed))
		})
	}
}

func TestFlippingAnyByteNeverGivesAWrongOffset(t *testing.T) {
	eachSample(t, func(t *testing.T, j sample) {
		whole, torn := j.upTo(len(j.frames)), j.upTo(len(j.frames)-1)
		d := simDiskWith(j.file)
		file := d.contents(fileName)
		var at int64
		defer func() {
			if t.Failed() {
				t.Logf("byte %d was flipped", at)
			}
		}()
		for at = range j.size {
			file[at] ^= 1 << (at % 8)
			lost := slices.IndexFunc(j.frames, func(f sampleFrame) bool { return f.at <= at && at < f.end })
			// Every byte is read. Writers and Salvage, which cost more, get the start
			// of each block, where all the structure is, and a sample of the rest.
			switch thorough := at%blockSize < 80 || at%251 == 0; {
			case at < headerSize:
				requireDamaged(t, file, 0, 0, whole, whole)
			case thorough && lost >= 0:
				j.requireFrameLost(t, file, lost)
			case thorough:
				requireIntact(t, file, whole)
			case lost == len(j.frames)-1 && !j.closed:
				requireReplays(t, d, torn)
			case lost >= 0:
				_, err := d.reader()
				require.ErrorIs(t, err, offsetstore.ErrCorrupt)
			default:
				requireReplays(t, d, whole)
			}
			file[at] = j.file[at]
		}
	})
}

// requireReplays reads the file once, where a store's List would read it again.
func requireReplays(t *testing.T, d *simDisk, want model) {
	r := follower{vol: d}
	if err := r.refresh(t.Context()); err != nil || !slices.Equal(want, r.state.list()) {
		t.Fatalf("got %v and error %v, want %v", model(r.state.list()), err, want)
	}
}

func TestTruncationIsNeverAQuietStepBack(t *testing.T) {
	eachSample(t, func(t *testing.T, j sample) {
		closeAt := roundUp(j.frames[len(j.frames)-1].end)
		for block := int64(0); block < j.size; block += blockSize {
			for _, size := range []int64{block, block + 1, block + frameHeaderSize + 1, block + blockSize - 1} {
				t.Run(fmt.Sprint(size), func(t *testing.T) {
					whole := 0
					for whole < len(j.frames) && j.frames[whole].end <= size {
						whole++
					}
					named, reported, current := size, size, model(nil)
					switch {
					case size < headerSize:
						named, reported = 0, 0
					case j.closed && size >= closeAt+frameHeaderSize:
						current = j.upTo(whole) // Close's frame shows that nothing is missing
					case size < firstRegion:
					case whole == 0:
						reported = firstRegion
					case whole < len(j.frames):
						reported = min(size, j.frames[whole].at)
					case j.closed:
						reported = min(size, closeAt)
					}
					requireDamaged(t, j.file[:size], named, reported, j.upTo(whole), current)
				})
			}
		}
	})
}

func TestStaleFrameIsNeverTakenForANewOne(t *testing.T) {
	eachSample(t, func(t *testing.T, j sample) {
		stale := func(generation uint64, at int64) []byte {
			e := encoder{frame: newFrame(nil)}
			e.put("stale", 0, 999, noEpoch, extra{})
			return seal(e.frame, generation, at)
		}
		for name, block := range map[string]func(at int64) []byte{
			"another generation": func(at int64) []byte { return stale(j.generation+1, at) },
			"another place":      func(at int64) []byte { return stale(j.generation, at+blockSize) },
			"relabelled": func(at int64) []byte {
				b := stale(j.generation+1, at)
				le.PutUint64(b[8:], j.generation)
				return b
			},
			"zeros": func(int64) []byte { return make([]byte, blockSize) },
			// The disk dropped the write that was to take its place.
			"an earlier Close": func(at int64) []byte { return seal(newFrame(nil), j.generation, at) },
		} {
			t.Run(name, func(t *testing.T) {
				for i, f := range j.frames {
					file := bytes.Clone(j.file)
					copy(file[f.at:], block(f.at))
					j.requireFrameLost(t, file, i)
				}
				if name == "an earlier Close" {
					return
				}
				for at := roundUp(j.frames[len(j.frames)-1].end); at < j.size; at += blockSize {
					file := bytes.Clone(j.file)
					copy(file[at:], block(at))
					requireIntact(t, file, j.upTo(len(j.frames)))
				}
			})
		}
	})
}

func resumHeader(file []byte) { le.PutUint32(file[60:], crc32.Checksum(file[:60], castagnoli)) }

func TestNewerVersionIsRefusedByNameAndLeftAlone(t *testing.T) {
	file := newSample(t, false).file
	le.PutUint32(file[16:], version+1)
	resumHeader(file)
	d := simDiskWith(file)
	d.before = func(op simOp) error {
		assert.False(t, op.changes(), op)
		return nil
	}
	_, reading := d.reader()
	_, writing := d.writer()
	_, salvaging := salvage(d, d.tiny())
	for _, err := range []error{reading, writing, salvaging} {
		require.ErrorIs(t, err, errors.ErrUnsupported)
		require.NotErrorIs(t, err, offsetstore.ErrCorrupt)
		require.ErrorContains(t, err, fmt.Sprintf("format version %d", version+1))
	}
}

// requireDecodesSafely takes any bytes for a journal.
func requireDecodesSafely(t *testing.T, file []byte) {
	d := simDiskWith(file)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r, err := d.reader()
	runtime.ReadMemStats(&after)
	// A position takes more room in memory than its few bytes in the file, but no
	// number in the file may set the size of anything.
	content := len(file) - bytes.Count(file, []byte{0})
	require.LessOrEqual(t, after.TotalAlloc-before.TotalAlloc, uint64(64<<10+4*len(file)+256*content))

	var want model
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return
	case err == nil:
		want, err = r.List(t.Context())
		require.NoError(t, err)
	default:
		require.ErrorIs(t, err, offsetstore.ErrCorrupt)
		report, err := salvage(d, d.tiny())
		require.NoError(t, err)
		require.NotEmpty(t, report.Damaged)
		want = model(report.Doubtful).with(report.Current...)
	}
	for _, p := range want {
		require.NoError(t, errors.Join(valid.Key(p.Topic, p.Partition), valid.Value(p.Offset, p.TopicID, p.Metadata)))
	}
	// Whatever was accepted can be written to and read back.
	p := offsetstore.Position{Topic: "t", Offset: 1}
	require.NoError(t, requireHolds(t, d.writer, want).Commit(t.Context(), p))
	requireHolds(t, d.writer, want.with(p))
}

// FuzzFile overwrites a part of a sound journal, and may make the checksums right again.
func FuzzFile(f *testing.F) {
	j := newSample(f, true)
	for _, at := range []int64{16, 32, 40, firstPointer + 40, firstPointer + 48, firstPointer + 56, firstRegion + 24, j.logStart + 24, j.logStart + frameHeaderSize} {
		for _, n := range []uint64{0, 3 * blockSize, 1 << 30, 1 << 62, math.MaxInt64, math.MaxUint64} {
			f.Add(uint16(at), le.AppendUint64(nil, n), uint16(0), true)
		}
	}
	f.Add(uint16(0), []byte("not a journal"), uint16(len(j.file)-13), false)
	f.Fuzz(func(t *testing.T, at uint16, patch []byte, cut uint16, resum bool) {
		file := bytes.Clone(j.file)
		copy(file[int(at)%len(file):], patch)
		if resum {
			resumHeader(file)
			for at := blockSize; at < len(file); at += blockSize {
				if b, n := file[at:], payloadLength(file[at:]); string(b[:4]) == frameMagic && n <= uint64(len(b)-frameHeaderSize) {
					le.PutUint32(b[4:], crc32.Checksum(b[8:frameHeaderSize+n], castagnoli))
				}
			}
		}
		requireDecodesSafely(t, file[:len(file)-int(cut)%(len(file)+1)])
	})
}

// FuzzPayload puts any bytes in a frame that is valid.
func FuzzPayload(f *testing.F) {
	j := newSample(f, false)
	f.Add(j.file[j.frames[0].at+frameHeaderSize : j.frames[0].end])
	for _, n := range []uint64{0, 1 << 24, math.MaxInt32, math.MaxInt32 + tagPut + 1, math.MaxInt64 + 1} {
		for _, prefix := range [][]byte{nil, {tagTopic}, {tagTopic, 1, 't'}, {tagTopic, 1, 't', tagExtra}, {tagTopic, 1, 't', tagDelete}, {tagTopic, 1, 't', tagPut},
			{tagTopic, 1, 't', tagField}, {tagTopic, 1, 't', tagField, fieldEpoch}, {tagTopic, 1, 't', tagField, fieldEpoch, 5}} {
			f.Add(binary.AppendUvarint(prefix, n))
			f.Add(append(binary.AppendUvarint(prefix, n), 1))
		}
	}
	f.Add([]byte{tagTopic, 2, '.', '.', tagPut, 1})
	f.Add([]byte{tagTopic, 1, 't', tagExtra, 1, 0xff, 0, tagPut, 1})
	f.Fuzz(func(t *testing.T, payload []byte) {
		frame := seal(append(newFrame(nil), payload...), 1, firstRegion)
		h := header{version: version, size: firstRegion + int64(len(frame)) + blockSize}
		l := lap{1, firstRegion, firstRegion, h.size}
		requireDecodesSafely(t, padTo(slices.Concat(h.encode(), l.pointer(h, firstPointer), l.pointer(h, secondPointer), frame), int(h.size)))
	})
}

func FuzzUvarint(f *testing.F) {
	for shift := range 64 {
		f.Add(append(binary.AppendUvarint(nil, 0xaaaaaaaaaaaaaaab>>shift), "\xff\xff\xff\xff\xff\xff\xff\xff"...))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		want, wantN := binary.Uvarint(b)
		got, n := uvarint(b)
		require.Equal(t, want, got)
		require.Equal(t, wantN, n)
	})
}
