//go:build unix

package offsetstore_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/disk"
)

// BenchmarkAgainstRenameio times the store and the least that a durable save on
// renameio must do, turn about, and reports their medians and the ratio.
func BenchmarkAgainstRenameio(b *testing.B) {
	for _, n := range []int{1, 256} {
		b.Run(fmt.Sprint("partitions=", n), func(b *testing.B) {
			store, dir := open(b, b.TempDir()), b.TempDir()
			tmp := filepath.Join(dir, ".tmp")
			require.NoError(b, os.Mkdir(tmp, 0o777))
			batch := make([]offsetstore.Position, n)
			var ours, baseline []time.Duration
			for b.Loop() {
				for i := range batch {
					batch[i] = offsetstore.Position{Topic: "orders", Partition: int32(i), Offset: int64(len(ours))}
				}
				start := time.Now()
				require.NoError(b, store.Commit(b.Context(), batch...))
				ours = append(ours, time.Since(start))

				start = time.Now()
				for _, p := range batch {
					path := filepath.Join(dir, fmt.Sprint(p.Partition, ".offset"))
					require.NoError(b, renameio.WriteFile(path, fmt.Appendln(nil, p.Offset), 0o666, renameio.WithTempDir(tmp)))
					require.NoError(b, disk.SyncDir(dir))
				}
				baseline = append(baseline, time.Since(start))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(ours), "µs-store")
			b.ReportMetric(median(baseline), "µs-baseline")
			b.ReportMetric(median(ours)/median(baseline), "store/baseline")
		})
	}
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2]) / float64(time.Microsecond)
}
