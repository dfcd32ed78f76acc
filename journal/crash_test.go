package journal

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/core"
)

// model is what a store holds, in the order of List.
type model []offsetstore.Position

func (m model) without(topic string, partition int32) model {
	return slices.DeleteFunc(slices.Clone(m), func(p offsetstore.Position) bool { return p.Topic == topic && p.Partition == partition })
}

func (m model) with(batch ...offsetstore.Position) model {
	for _, p := range batch {
		m = append(m.without(p.Topic, p.Partition), p)
	}
	slices.SortFunc(m, func(a, b offsetstore.Position) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return m
}

func (m model) String() string {
	var parts []string
	for _, p := range m {
		parts = append(parts, fmt.Sprintf("%s/%d=%d", p.Topic, p.Partition, p.Offset))
	}
	return fmt.Sprint(parts)
}

// batchOf moves a few partitions to offset n. Its frame takes about 2*metadata bytes.
func batchOf(n, metadata int) model {
	return model{
		{Topic: "a", Partition: int32(n % 3), Offset: int64(n), Metadata: strings.Repeat(string(rune('a'+n%26)), metadata)},
		{Topic: "b", Offset: int64(n), Epoch: core.EpochAt(int64(n), offsetstore.Epoch{Number: int32(n / 2), Offset: int64(n)}), TopicID: "id", Metadata: strings.Repeat(string(rune('A'+n%26)), metadata)},
		{Topic: "c", Partition: int32(n%2) << 20, Offset: int64(n)},
	}
}

// listOneOf returns what s holds, which must be one of the allowed states.
func listOneOf(s *Store, allowed ...model) (model, error) {
	got, err := s.List(context.Background())
	if err == nil && !slices.ContainsFunc(allowed, func(m model) bool { return slices.Equal(m, got) }) {
		err = fmt.Errorf("holds %v, want one of %v", model(got), allowed)
	}
	return got, err
}

// trial takes a journal through its whole life, and cuts the power on the way.
type trial struct {
	disk *simDisk
	// allowed is the acknowledged state, then that of a write whose fate is open.
	allowed []model
	cuts    func() []powerCut // to try ahead of the next change
	deep    bool              // cut the power during each recovery too

	failAt      int // counts operations from 1
	failure     error
	evict       bool // before each Open
	skipRewrite bool

	ops     []simOp
	dead    bool
	crashes int
	laps    uint64 // the highest number of a lap
	broken  error  // the first broken promise
}

// life has a letter a step: a small commit, a Big one, delete, Close and Open,
// and an exit without Close.
const life = "ssBsd" + "C" + "Bss" + "C" + "C" + "sx" + "x" + "sBdBssss" + "C" + "s" + "ssssssssssssssssssssC" + "ssssssssBsx" + "s"

// aftermath is how many operations a trial goes on for after its failure: enough
// for the next Open and the commits after it.
const aftermath = 35

func (tr *trial) must(err error, when string) {
	if err != nil && tr.broken == nil {
		tr.broken = fmt.Errorf("%s, at operation %d (%s): %w", when, len(tr.ops), tr.ops[len(tr.ops)-1], err)
	}
}

func (tr *trial) before(op simOp) error {
	if tr.dead {
		return errKilled
	}
	if tr.ops = append(tr.ops, op); op.changes() {
		tr.cutPower(tr.cuts())
	}
	if len(tr.ops) != tr.failAt {
		return nil
	}
	tr.dead = errors.Is(tr.failure, errKilled)
	return tr.failure
}

func (tr *trial) cutPower(cuts []powerCut) {
	for _, cut := range cuts {
		if tr.broken == nil {
			tr.must(tr.recovers(tr.disk.after(cut), tr.allowed, tr.deep), fmt.Sprintf("power cut %+v", cut))
		}
	}
}

// recovers opens a disk after a power cut. If deep is set, it also cuts the
// power at each step of that, and commits afterwards.
func (tr *trial) recovers(d *simDisk, allowed []model, deep bool) error {
	tr.crashes++
	var again error
	if deep {
		d.before = func(op simOp) error {
			if op.changes() && again == nil {
				again = tr.recovers(d.after(powerCuts[d.rng.IntN(len(powerCuts))]), allowed, false)
			}
			return nil
		}
	}
	s, err := d.writer()
	if err != nil {
		return err
	}
	got, err := listOneOf(s, allowed...)
	if err != nil || !deep {
		return err
	}
	p := offsetstore.Position{Topic: "recovered", Offset: 1}
	allowed = []model{got, got.with(p)}
	err = s.Commit(context.Background(), p)
	allowed = allowed[1:]
	if err = errors.Join(err, s.Close()); again != nil {
		return fmt.Errorf("a second cut: %w", again)
	}
	return err
}

// excused checks that err is nil unless the failure came after operation since,
// and that it is the failure if so.
func (tr *trial) excused(err error, since int, when string) {
	switch struck := since < tr.failAt && tr.failAt <= len(tr.ops); {
	case !struck:
		tr.must(err, when)
	case err != nil && !errors.Is(err, tr.failure):
		tr.must(err, when+" hid the cause")
	}
}

func (tr *trial) open() *Store {
	for tr.broken == nil {
		if tr.dead = false; tr.evict {
			tr.disk.evict()
		}
		if tr.skipRewrite {
			forgeClose(tr.disk)
		}
		since := len(tr.ops)
		s, err := tr.disk.writer()
		if tr.excused(err, since, "Open"); err == nil {
			// What a writer has once returned is as good as acknowledged.
			got, err := listOneOf(s, tr.allowed...)
			tr.must(err, "Open")
			tr.allowed = []model{got}
			return s
		}
	}
	return nil
}

// forgeClose makes Open believe in a clean Close, so that it only syncs again.
func forgeClose(d *simDisk) {
	if b := d.contents(fileName); b != nil {
		if r, err := simDiskWith(b).reader(); err == nil {
			copy(b[r.follower.end:], seal(newFrame(nil), r.follower.lap.generation, r.follower.end))
		}
	}
}

// write reports whether the store is still usable.
func (tr *trial) write(s *Store, next model, write func() error) bool {
	since, old := len(tr.ops), tr.allowed[0]
	tr.allowed = []model{old, next}
	err := write()
	if tr.excused(err, since, "write"); err == nil {
		if since < tr.failAt && tr.failAt <= len(tr.ops) {
			tr.must(errors.New("acknowledged despite a failure"), "write")
		}
		tr.allowed, tr.laps = []model{next}, max(tr.laps, s.log.lap.number())
		_, err = listOneOf(s, next)
		tr.must(err, "after a write")
		return true
	}
	_, err = listOneOf(s, old)
	tr.must(err, "after a failed write")
	since = len(tr.ops)
	for _, err := range []error{s.Save("late", 0, 1), s.Delete(context.Background(), "b", 0), s.Commit(context.Background())} {
		if !errors.Is(err, tr.failure) || len(tr.ops) != since {
			tr.must(errors.Join(errors.New("was not refused"), err), "a write after a failed one")
		}
	}
	return false
}

func (tr *trial) close(s *Store) {
	since := len(tr.ops)
	if err := s.Close(); !tr.dead {
		tr.excused(err, since, "Close")
	}
}

func (tr *trial) run() error {
	ctx := context.Background()
	tr.allowed, tr.disk.before = []model{nil}, tr.before
	s := tr.open()
	for n, step := range life {
		if tr.broken != nil {
			return tr.broken
		}
		if tr.failAt > 0 && len(tr.ops) > tr.failAt+aftermath {
			break
		}
		usable := false
		switch now := tr.allowed[0]; step {
		case 's', 'B':
			batch := batchOf(n, map[rune]int{'s': 300, 'B': 2500}[step])
			usable = tr.write(s, now.with(batch...), func() error { return s.Commit(ctx, batch...) })
		case 'd':
			usable = tr.write(s, now.without("b", 0), func() error { return s.Delete(ctx, "b", 0) })
		case 'x':
			_ = s.log.release()
			s = tr.open()
			continue
		}
		if !usable {
			tr.close(s)
			s = tr.open()
		}
	}
	if tr.broken == nil {
		tr.close(s)
		tr.cutPower(powerCuts[:2])
	}
	return tr.broken
}

func everyCut() []powerCut { return powerCuts }

func noCut() []powerCut { return nil }

func TestPowerCutAtEveryOperationLosesNoCommitAndSplitsNoBatch(t *testing.T) {
	t.Parallel()
	tr := trial{disk: newSimDisk(1), cuts: everyCut, deep: true}
	require.NoError(t, tr.run())
	renames := len(slices.DeleteFunc(slices.Clone(tr.ops), func(op simOp) bool { return op != "rename" }))
	assert.Greater(t, renames, 1+strings.Count(life, "x")+1, "the journal must compact more than once")
	assert.GreaterOrEqual(t, tr.laps, uint64(3), "each region must be used again")
	t.Logf("%d operations, %d files, %d power cuts", len(tr.ops), renames, tr.crashes)
}

func TestNoWriteTouchesABlockWithTheOnlyCopyOfACommit(t *testing.T) {
	shred := func() []powerCut { return []powerCut{{1, 1, true}} }
	tr := trial{disk: newSimDisk(1), cuts: shred}
	require.NoError(t, tr.run())

	tr = trial{disk: newSimDisk(1), cuts: shred}
	tr.disk.shareBlocks = true
	require.ErrorContains(t, tr.run(), "power cut", "the check must notice a write that does")
}

// failEach runs one trial for each operation, which fails in it.
func failEach(like trial) error {
	healthy := trial{disk: newSimDisk(0), cuts: noCut}
	if err := healthy.run(); err != nil {
		return err
	}
	for i, op := range healthy.ops {
		tries := 1
		switch killed := errors.Is(like.failure, errKilled); {
		case killed && !op.changes():
			continue // the same as a kill ahead of the next change
		case !killed && (op == "sync" || op == "syncDir"):
			tries = 4 // for what they leave behind is random
		}
		for try := range tries {
			tr := like
			tr.disk, tr.failAt, tr.evict = newSimDisk(uint64(i*4+try)), i+1, try%2 == 1
			tr.cuts = func() []powerCut {
				if since := len(tr.ops) - tr.failAt; since <= 0 || since > aftermath {
					return nil
				}
				return []powerCut{powerCuts[tr.disk.rng.IntN(len(powerCuts))]}
			}
			err := tr.run()
			if err == nil && tr.disk.handles != 0 && !errors.Is(tr.failure, errKilled) {
				err = fmt.Errorf("%d files are left open", tr.disk.handles)
			}
			if err != nil {
				return fmt.Errorf("operation %d (%s) failed, try %d: %w", i+1, op, try, err)
			}
		}
	}
	return nil
}

func TestFailureOfAnyOperationLosesNoCommitAndStopsWrites(t *testing.T) {
	t.Parallel()
	require.NoError(t, failEach(trial{failure: errInjected}))
}

func TestKillAtAnyOperationThenAPowerCutLosesNoCommit(t *testing.T) {
	t.Parallel()
	require.NoError(t, failEach(trial{failure: errKilled}))
}

func TestRemovingAPrecautionIsCaught(t *testing.T) {
	for name, defects := range map[string]simDefects{
		"the flush of a commit":   {skipSync: fileName},
		"the flush of a new file": {skipSync: newName},
		"the directory sync":      {skipDirSync: true},
	} {
		t.Run(name, func(t *testing.T) {
			tr := trial{disk: newSimDisk(1), cuts: everyCut}
			tr.disk.simDefects = defects
			require.ErrorContains(t, tr.run(), "power cut")
		})
	}
	t.Run("the rewrite on Open", func(t *testing.T) {
		tr := trial{disk: newSimDisk(1), cuts: everyCut, skipRewrite: true}
		require.NoError(t, tr.run(), "it takes a failed flush to need the rewrite")
		require.ErrorContains(t, failEach(trial{failure: errInjected, skipRewrite: true}), "power cut")
	})
}

func TestSalvageSurvivesAPowerCutOrAFailureAtEveryOperation(t *testing.T) {
	j := newSample(t, true)
	damaged := bytes.Clone(j.file)
	damaged[j.frames[len(j.frames)-2].at+frameHeaderSize] ^= 1
	want, _ := j.salvaged(len(j.frames) - 2)

	// Either the damaged journal is still in place, or the new one and a copy are.
	check := func(d *simDisk, done bool) {
		if !done && bytes.Equal(d.contents(fileName), damaged) {
			_, err := salvage(d, d.tiny())
			require.NoError(t, err)
		}
		requireHolds(t, d.writer, want)
		kept := func(n string) bool { return bytes.Equal(d.contents(fileName+".damaged-"+n), damaged) }
		require.True(t, kept("1") || kept("2"), "the damaged file is lost")
	}
	for failAt, ops := 0, 0; failAt <= ops; failAt++ {
		d := simDiskWith(damaged)
		n := 0
		d.before = func(op simOp) error {
			if n++; n == failAt {
				return errInjected
			}
			if failAt == 0 && op.changes() {
				for _, cut := range powerCuts {
					check(d.after(cut), false)
				}
			}
			return nil
		}
		_, err := salvage(d, d.tiny())
		if d.before = nil; failAt == 0 {
			require.NoError(t, err)
			ops = n
		} else if err != nil {
			require.ErrorIs(t, err, errInjected)
		}
		require.Zero(t, d.handles, "files left open after operation %d failed", failAt)
		for _, cut := range powerCuts {
			check(d.after(cut), err == nil)
		}
		check(d, err == nil)
	}
}

func requireHolds(t *testing.T, open func() (*Store, error), want model) *Store {
	t.Helper()
	s, err := open()
	require.NoError(t, err)
	_, err = listOneOf(s, want)
	require.NoError(t, err)
	return s
}

func TestCallersShareAFlushAndReadsSeeOnlyWhatIsDurable(t *testing.T) {
	for _, outcome := range [][2]error{{nil, nil}, {nil, errInjected}, {errInjected, errInjected}} {
		d := newSimDisk(1)
		s := requireHolds(t, d.writer, nil)
		var writes, returned atomic.Int32
		flushing, finish := make(chan struct{}, 64), make(chan error)
		d.before = func(op simOp) error {
			switch op {
			case "write":
				writes.Add(1)
			case "sync":
				flushing <- struct{}{}
				return <-finish
			}
			return nil
		}
		const late = 16
		var callers sync.WaitGroup
		var all model
		save := func(partition int32, want error) {
			all = all.with(offsetstore.Position{Topic: "t", Partition: partition, Offset: 7})
			callers.Go(func() {
				assert.ErrorIs(t, s.Save("t", partition, 7), want)
				if partition > 0 {
					returned.Add(1)
				}
			})
		}
		holds := func(want model) {
			_, err := listOneOf(s, want)
			assert.NoError(t, err)
		}

		save(0, outcome[0])
		<-flushing
		for partition := range int32(late) {
			save(1+partition, outcome[1])
		}
		for queued := false; !queued; runtime.Gosched() {
			s.queue.Lock()
			queued = s.next != nil && s.next.members == late
			s.queue.Unlock()
		}
		holds(nil)
		assert.EqualValues(t, 1, writes.Load(), "no write starts before the last flush returns")

		finish <- outcome[0]
		durable, frames := model(nil), 1
		if outcome[0] == nil {
			<-flushing
			durable, frames = all[:1], 2
			holds(durable)
			assert.Zero(t, returned.Load(), "acknowledged before the flush")
			if finish <- outcome[1]; outcome[1] == nil {
				durable = all
			}
		}
		close(finish)
		callers.Wait()
		holds(durable)
		assert.EqualValues(t, frames, writes.Load())
		assert.Empty(t, flushing, "more flushes than groups")
		require.NoError(t, s.Close())
	}
}

// The writer may finish a frame, and write the next, between any two reads.
func TestReaderThatMeetsAFrameInFlightReportsNoDamage(t *testing.T) {
	j := newSample(t, false)
	last := len(j.frames) - 1
	flying := j.frames[last-1]
	for name, start := range map[string][]byte{
		"nothing": nil,
		"a part":  j.file[flying.at:][:sectorSize],
		"Close":   seal(newFrame(nil), j.generation, flying.at),
	} {
		for _, resumed := range []bool{false, true} {
			for finishAt, reads := 1, 1; finishAt <= reads; finishAt++ {
				d := simDiskWith(j.file)
				cache := d.contents(fileName)
				clear(cache[flying.at:])
				copy(cache[flying.at:], start)
				var r *Store
				if resumed {
					r = requireHolds(t, d.reader, j.upTo(last-1))
				}
				reads = 0
				d.before = func(op simOp) error {
					if op == "read" {
						if reads++; reads == finishAt {
							copy(cache, j.file)
						}
					}
					return nil
				}
				var err error
				if !resumed {
					r, err = d.reader()
					require.NoError(t, err, "%s, finished at read %d", name, finishAt)
				}
				_, err = listOneOf(r, j.upTo(last-1), j.upTo(last), j.upTo(last+1))
				require.NoError(t, err, "%s, finished at read %d", name, finishAt)
				copy(cache, j.file)
				_, err = listOneOf(r, j.upTo(last+1))
				require.NoError(t, err, "%s, finished at read %d", name, finishAt)
			}
		}
	}
}

// The failed frame goes from the cache, Close's comes back from the disk, and the
// next writer uses the same place in the same file.
func TestReaderForgetsAFailedFlushThatItSaw(t *testing.T) {
	j := newSample(t, true)
	before := j.upTo(len(j.frames))
	d := simDiskWith(j.file)
	w := requireHolds(t, d.writer, before)
	failed, next := offsetstore.Position{Topic: "failed", Offset: 9}, offsetstore.Position{Topic: "next", Offset: 1}
	d.before = func(op simOp) error {
		if op == "sync" {
			d.names[fileName].dirty = nil
			return errInjected
		}
		return nil
	}
	require.ErrorIs(t, w.Commit(t.Context(), failed), errInjected)
	require.NoError(t, w.Close())
	d.before = nil
	r := requireHolds(t, d.reader, before.with(failed))

	d.evict()
	require.NoError(t, requireHolds(t, d.writer, before).Commit(t.Context(), next))
	_, err := listOneOf(r, before.with(next))
	require.NoError(t, err)
}
