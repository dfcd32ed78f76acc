package journal

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
)

// lapper is a writer whose file is full-grown.
type lapper struct {
	*testing.T
	disk  *simDisk
	store *Store
	n     int
	holds model
}

// newLapper returns with two flushes in a lap, behind which an old lap's frames lie.
func newLapper(t *testing.T) *lapper {
	l := &lapper{T: t, disk: newSimDisk(3)}
	g := l.disk.tiny()
	g.firstLog, g.fullLog = 8*blockSize, 8*blockSize
	l.store = requireHolds(t, func() (*Store, error) { return open(l.disk, false, g) }, nil)
	l.untilLap(2)
	l.commit()
	return l
}

func (l *lapper) commit() {
	l.n++
	batch := batchOf(l.n, 10)
	require.NoError(l, l.store.Commit(l.Context(), batch...))
	l.holds = l.holds.with(batch...)
}

func (l *lapper) untilLap(number uint64) {
	for l.store.log.lap.number() < number {
		l.commit()
		require.Less(l, l.n, 1000, "the file is replaced instead of used again")
	}
}

func (l *lapper) file() []byte { return bytes.Clone(l.disk.contents(fileName)) }

func TestAFullGrownFileIsNeverReplacedAndOldLapsNeverCount(t *testing.T) {
	l := newLapper(t)
	l.disk.before = func(op simOp) error {
		assert.NotEqual(t, simOp("create"), op)
		return nil
	}
	follower := requireHolds(t, l.disk.reader, l.holds)
	for range 40 {
		l.commit()
		requireIntact(t, l.file(), l.holds)
		_, err := listOneOf(follower, l.holds)
		require.NoError(t, err)
	}
	assert.Greater(t, l.store.log.lap.number(), uint64(5))
}

func TestNoDamageToAReusedFileBringsAnOldLapBack(t *testing.T) {
	l := newLapper(t)
	require.NoError(t, l.store.Close())
	lap, end, whole := l.store.log.lap, l.store.log.end, l.file()
	for from := int64(0); from < int64(len(whole)); from += blockSize {
		for to := from + blockSize; to <= int64(len(whole)); to += blockSize {
			file := bytes.Clone(whole)
			clear(file[from:to])
			d := simDiskWith(file)
			hitsLap := from < end-blockSize && to > lap.start
			switch r, err := d.reader(); {
			case from >= lap.logStart && to >= end && hitsLap:
				require.NoError(t, err) // the documented limit: every flush from some point on, with Close's mark
			case from == 0 || from == firstPointer && to > secondPointer || hitsLap:
				require.ErrorIs(t, err, offsetstore.ErrCorrupt, "%d to %d", from, to)
				report, err := salvage(d, d.tiny())
				require.NoError(t, err)
				for _, p := range report.Current {
					require.Contains(t, l.holds, p, "%d to %d", from, to)
				}
				if !hitsLap {
					require.ElementsMatch(t, l.holds, append(report.Current, report.Doubtful...), "%d to %d", from, to)
				}
			default:
				require.NoError(t, err, "%d to %d", from, to)
				_, err = listOneOf(r, l.holds)
				require.NoError(t, err, "%d to %d", from, to)
			}
		}
	}
}

func TestSalvageMakesUpForASnapshotFromTheLapBefore(t *testing.T) {
	l := newLapper(t)
	idle := offsetstore.Position{Topic: "idle", Offset: 7}
	require.NoError(t, l.store.Commit(t.Context(), idle))
	l.holds = l.holds.with(idle)
	l.untilLap(3)
	require.NoError(t, l.store.Close())
	start := l.store.log.lap.start

	flipped := l.file()
	flipped[start+frameHeaderSize] ^= 1
	d := simDiskWith(flipped)
	report, err := salvage(d, d.tiny())
	require.NoError(t, err)
	assert.Contains(t, report.Doubtful, idle)
	requireHolds(t, d.writer, l.holds)

	d = simDiskWith(l.file()[:start])
	report, err = salvage(d, d.tiny())
	require.NoError(t, err)
	assert.Contains(t, report.Doubtful, idle)
	assert.Empty(t, report.Current)
}

func TestPointersWhoseWritesWereLostAreDamage(t *testing.T) {
	l := newLapper(t)
	old := l.file()[firstPointer:firstRegion]
	l.untilLap(3)
	file := l.file()
	copy(file[firstPointer:], old)
	requireDamaged(t, file, firstPointer, firstPointer, l.holds, nil)
}

func TestSalvageDoubtsAReusedRegionThatDoesNotEndInClose(t *testing.T) {
	l := newLapper(t)
	l.commit()
	require.NoError(t, l.store.Close())
	file, log := l.file(), l.store.log
	for _, at := range []int64{log.lap.logStart, log.end - 2*blockSize, log.end - blockSize} {
		copy(file[at:], "a sector of someone else's file")
	}
	d := simDiskWith(file)
	report, err := salvage(d, d.tiny())
	require.NoError(t, err)
	assert.NotEmpty(t, report.Doubtful)
	assert.Empty(t, report.Current)
}

func TestAnOpenReaderNoticesAFlippedBitInAReusedRegion(t *testing.T) {
	for flipped := range int64(frameHeaderSize) {
		l := newLapper(t)
		r, at := requireHolds(t, l.disk.reader, l.holds), l.store.log.end
		require.NoError(t, l.store.Commit(t.Context(), batchOf(2, 2030)...)) // two blocks
		l.commit()
		l.disk.contents(fileName)[at+flipped] ^= 1
		_, err := r.List(t.Context())
		require.ErrorIs(t, err, offsetstore.ErrCorrupt, "byte %d", flipped)
	}
}

func TestAReaderThatIsSlowerThanALapStillAnswers(t *testing.T) {
	l := newLapper(t)
	r := requireHolds(t, l.disk.reader, l.holds)
	l.untilLap(3)
	reads, perLap := 0, 4
	l.disk.before = func(op simOp) error {
		if op != "read" {
			return nil
		}
		if reads++; reads%perLap == 0 {
			l.untilLap(l.store.log.lap.number() + 1)
		}
		return nil
	}
	_, err := r.List(t.Context())
	require.NoError(t, err)

	ctx, cancel := context.WithCancel(t.Context())
	overtake := l.disk.before
	perLap, l.disk.before = 1, func(op simOp) error { cancel(); return overtake(op) }
	_, err = r.List(ctx)
	assert.ErrorIs(t, err, context.Canceled)
}

func TestAWriterMendsADamagedPointer(t *testing.T) {
	l := newLapper(t)
	require.NoError(t, l.store.Close())
	for _, at := range []int{firstPointer, secondPointer} {
		file := l.file()
		file[at+frameHeaderSize] ^= 1
		d := simDiskWith(file)
		requireHolds(t, d.writer, l.holds)
		d.contents(fileName)[firstPointer+secondPointer-at+frameHeaderSize] ^= 1
		requireHolds(t, d.reader, l.holds)
	}
}

// The writer may go round the whole file between any two reads.
func TestAReaderThatIsOvertakenStartsAgain(t *testing.T) {
	for _, resumed := range []bool{false, true} {
		for overtakeAt, reads := 1, 1; overtakeAt <= reads; overtakeAt++ {
			l := newLapper(t)
			r := follower{vol: l.disk}
			if resumed {
				require.NoError(t, r.refresh(t.Context()))
				l.commit()
			}
			allowed := []model{l.holds}
			reads = 0
			l.disk.before = func(op simOp) error {
				if op != "read" {
					return nil
				}
				if reads++; reads == overtakeAt {
					l.untilLap(4)
					allowed = append(allowed, l.holds)
				}
				return nil
			}
			require.NoError(t, r.refresh(t.Context()), "overtaken at read %d", overtakeAt)
			got := r.state.list()
			require.True(t, slices.ContainsFunc(allowed, func(m model) bool { return slices.Equal(m, got) }), "overtaken at read %d", overtakeAt)
			if overtakeAt > 40 {
				break // the rest are reads of the second try
			}
		}
	}
}

func TestAFieldOfALaterVersionIsPassedOver(t *testing.T) {
	st := state{}
	require.True(t, st.apply([]byte{tagTopic, 1, 't', tagField, 99, 2, 'h', 'i', tagField, fieldEpoch, 1, 5, tagPut + 1, 42}, version))
	assert.Equal(t, []offsetstore.Position{{Topic: "t", Partition: 1, Offset: 42, Epoch: offsetstore.Epoch{Number: 5, Offset: 42}}}, st.list())
}

func TestAnUpgradeLosesNothingWhereverItIsCutOrFails(t *testing.T) {
	closed := readGolden(t, goldenV1)
	crashed := bytes.Clone(closed)
	clear(crashed[bytes.LastIndex(crashed, []byte(frameMagic1)):]) // Close's frame
	next := goldenPositions.with(goldenEpochs...)
	for _, old := range [][]byte{closed, crashed} {
		reader := simDiskWith(old)
		reader.before = func(op simOp) error {
			assert.False(t, op.changes(), "a reader does %s", op)
			return nil
		}
		requireHolds(t, reader.reader, goldenPositions)

		for failAt, ops := 0, 0; failAt <= ops; failAt++ {
			d, n := simDiskWith(old), 0
			survives := func(allowed ...model) {
				for _, cut := range powerCuts {
					s, err := d.after(cut).writer()
					require.NoError(t, err)
					_, err = listOneOf(s, allowed...)
					require.NoError(t, err)
				}
			}
			d.before = func(op simOp) error {
				if n++; n == failAt {
					return errInjected
				}
				if failAt == 0 && op.changes() {
					survives(goldenPositions, next)
				}
				return nil
			}
			s, err := d.writer()
			if err == nil {
				err = s.Commit(t.Context(), goldenEpochs...)
			}
			if errors.Is(err, errInjected) {
				survives(goldenPositions, next)
				continue
			}
			require.NoError(t, err)
			require.EqualValues(t, version, s.log.header.version)
			survives(next)
			ops = max(ops, n)
		}
	}
}

func TestDamageToVersion1IsFoundAndSalvaged(t *testing.T) {
	file := readGolden(t, goldenV1)
	file[20] ^= 1
	requireDamaged(t, file, 0, 0, goldenPositions, goldenPositions)

	file = readGolden(t, goldenV1)
	file[blockSize+frameHeaderSize] ^= 1
	_, err := simDiskWith(file).reader()
	assert.ErrorIs(t, err, offsetstore.ErrCorrupt)
}
