//go:build linux

package powercut

import (
	"flag"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	enabled = flag.Bool("powercut", false, "run the power-cut test")
	cuts    = flag.Int("cuts", 12, "power cuts for each store and file system")
	seed    = flag.Uint64("seed", 1, "chooses the moments of the cuts")
)

// controlCuts is how many cuts a control may take to show its fault.
const controlCuts = 40

func TestAcknowledgedWritesSurviveAPowerCut(t *testing.T) {
	if !*enabled {
		t.Skip("opt-in: pass -powercut (see doc.go)")
	}
	require.Positive(t, *cuts, "-cuts")
	require.Equal(t, "amd64", runtime.GOARCH, "this test needs Debian on amd64")
	qemu := tool(t, "qemu-system-x86_64", "qemu-system-x86")
	root := debianRoot(t)
	kernel := find(t, root, "boot/vmlinuz-*")
	t.Logf("%s, seed %d", filepath.Base(kernel), *seed)
	guest := filepath.Join(t.TempDir(), "guest")
	run(t, "", "go", "test", "-c", "-ldflags=-s", "-o", guest, ".")

	for _, fs := range fileSystems {
		t.Run(fs.name, func(t *testing.T) {
			initramfs := buildInitramfs(t, root, guest, fs)
			for _, s := range subjects {
				t.Run(s.name, func(t *testing.T) {
					cutRepeatedly(t, machine{qemu, kernel, initramfs, newDisk(t, fs)}, s)
				})
			}
		})
	}
}

// cutRepeatedly uses each boot twice: to check the last cut and to write until
// the next. So the store also has to work on what a crash left behind.
func cutRepeatedly(t *testing.T, m machine, s subject) {
	rng := rand.New(rand.NewPCG(*seed, 0))
	limit := *cuts
	if s.mustShow != "" {
		limit = controlCuts
	}
	var owed promise
	total := 0
	for boot := 0; boot <= limit; boot++ {
		w := workloads[boot%len(workloads)]
		if s.mustShow == split {
			w = workloads[len(workloads)-1]
		}
		p := plan{Subject: s.name, Boot: boot, Writers: w.writers, Batch: w.batch}
		steps := (64 + rng.IntN(64)) / (w.writers * max(w.batch/2, 1))
		delay := time.Duration(rng.Int64N(int64(100 * time.Millisecond)))
		switch {
		case boot == limit:
			p.Writers = 0
		case boot%4 == 3:
			// Stop first, so that no later fsync can make up for a missing one.
			p.Steps, delay = steps, 0
		}
		r := m.boot(t, p, steps*p.Writers, delay)

		faults := owed.broken(r.found, s.atomicBatches)
		if r.unreadable != nil {
			faults[unreadable] = r.unreadable
		}
		if shown := faults[s.mustShow]; shown != nil && boot > 0 {
			t.Logf("failed as it must at cut %d: %s: %s", boot, s.mustShow, shown[0])
			return
		}
		if s.mustShow == "" || s.mustShow == split {
			require.Empty(t, faults, "after cut %d", boot)
		}

		owed = promise{acked: r.found}
		acked := 0
		for writer, done := range r.acks {
			for n := range done {
				maps.Copy(owed.acked, p.operation(writer, n).effect())
			}
			if p.Steps == 0 {
				owed.inFlight = append(owed.inFlight, p.operation(writer, done).effect())
			}
			acked += done
		}
		total += acked
		if boot < limit {
			t.Logf("cut %d: %s, %d acknowledged, %d in flight", boot+1, w.name, acked, len(owed.inFlight))
		}
	}
	require.Empty(t, s.mustShow, "the control survived %d cuts, so this setup proves nothing", limit)
	t.Logf("%d cuts, %d operations acknowledged, %d partitions, none lost", limit, total, len(owed.acked))
}
