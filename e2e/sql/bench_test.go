package sql_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// BenchmarkFencedCommit takes turns between a fenced Commit of 256 positions and
// two ways to write the same offsets by hand: one prepared, unfenced upsert in
// autocommit, into a table with only the key and the offset.
func BenchmarkFencedCommit(b *testing.B) {
	const n = 256
	m := postgres(b).member()
	batch, partitions, rows := make([]position, n), make([]int32, n), make([]string, n)
	for i := range int32(n) {
		batch[i], partitions[i] = at(i, 0, m.claim(i)), i
		rows[i] = fmt.Sprintf("($1, $%d, $%d, $%d)", 3*i+2, 3*i+3, 3*i+4)
	}
	upsert := func(table, source string) string {
		m.exec(`CREATE TABLE ` + table + ` (group_name text, topic text, partition_id integer, next_offset bigint,
			PRIMARY KEY (group_name, topic, partition_id))`)
		return `INSERT INTO ` + table + ` ` + source +
			` ON CONFLICT (group_name, topic, partition_id) DO UPDATE SET next_offset = excluded.next_offset`
	}
	values := upsert("by_values", `VALUES `+strings.Join(rows, ", "))
	arrays := upsert("by_arrays", `SELECT $1, unnest($2::text[]), unnest($3::integer[]), unnest($4::bigint[])`)

	ways := []func(offset int64) error{
		func(offset int64) error {
			for i := range batch {
				batch[i] = inEpoch(1, at(batch[i].Partition, offset, batch[i].Token))
			}
			return m.Commit(b.Context(), batch...)
		},
		func(offset int64) error {
			args := append(make([]any, 0, 3*n+1), "billing")
			for _, partition := range partitions {
				args = append(args, "orders", partition, offset)
			}
			_, err := m.db.ExecContext(b.Context(), values, args...)
			return err
		},
		func(offset int64) error {
			_, err := m.db.ExecContext(b.Context(), arrays, "billing",
				slices.Repeat([]string{"orders"}, n), partitions, slices.Repeat([]int64{offset}, n))
			return err
		},
	}
	took := make([][]time.Duration, len(ways))
	for round := 0; b.Loop(); round++ {
		for i := range ways {
			way, start := (round+i)%len(ways), time.Now()
			require.NoError(b, ways[way](int64(round)))
			took[way] = append(took[way], time.Since(start))
		}
	}
	median := func(way int) float64 {
		slices.Sort(took[way])
		return took[way][len(took[way])/2].Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(0), "fenced-ms")
	b.ReportMetric(median(1), "values-ms")
	b.ReportMetric(median(2), "arrays-ms")
	b.ReportMetric(median(0)/min(median(1), median(2)), "ratio")
}
