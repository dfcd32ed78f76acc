//go:build unix

package filetest_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/renameio/v2"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore"
	"github.com/offsetstore/offsetstore/internal/filetest"
)

// compare times the store and its peer turn about, so that both meet the same disk,
// and reports the ratio of their means and of their medians.
func compare(b *testing.B, store, peer func() error) {
	contenders := [2]func() error{store, peer}
	var times [2][]time.Duration
	for round := 0; b.Loop(); round++ {
		for turn := range 2 {
			who := (round + turn) % 2 // neither always goes first
			start := time.Now()
			err := contenders[who]()
			times[who] = append(times[who], time.Since(start))
			require.NoError(b, err)
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median(times[0]), "µs-store")
	b.ReportMetric(median(times[1]), "µs-peer")
	b.ReportMetric(median(times[0])/median(times[1]), "median-ratio")
	b.ReportMetric(sum(times[0])/sum(times[1]), "mean-ratio")
}

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2]) / float64(time.Microsecond)
}

func sum(times []time.Duration) (seconds float64) {
	for _, d := range times {
		seconds += d.Seconds()
	}
	return seconds
}

// saveByHand is a durable save as one would write it with renameio.
func saveByHand(dir, tmp string, partition int32, offset int64) error {
	path := filepath.Join(dir, strconv.Itoa(int(partition))+".offset")
	if err := renameio.WriteFile(path, fmt.Appendln(nil, offset), 0o666, renameio.WithTempDir(tmp)); err != nil {
		return err
	}
	d, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(d.Sync(), d.Close())
}

// BenchmarkSave gives both the same directory, since where the file system has put
// a directory changes the cost of a flush by more than the two differ.
func BenchmarkSave(b *testing.B) {
	for name, tmp := range map[string]string{"peer stages in .tmp": ".tmp", "peer stages beside the file": "."} {
		b.Run(name, func(b *testing.B) {
			dir := b.TempDir()
			store, topic := filetest.Open(b, dir), filepath.Join(dir, "orders")
			require.NoError(b, store.Save("orders", 0, 0))
			compare(b,
				func() error { return store.Save("orders", 0, 42) },
				func() error { return saveByHand(topic, filepath.Join(topic, tmp), 0, 42) })
		})
	}
}

func BenchmarkCommitOf256(b *testing.B) {
	dir := b.TempDir()
	store, topic := filetest.Open(b, dir), filepath.Join(dir, "orders")
	batch := make([]offsetstore.Position, 256)
	for i := range batch {
		batch[i] = offsetstore.Position{Topic: "orders", Partition: int32(i), Offset: 42}
	}
	require.NoError(b, store.Commit(b.Context(), batch...))
	compare(b,
		func() error { return store.Commit(b.Context(), batch...) },
		func() (err error) {
			for _, p := range batch {
				err = errors.Join(err, saveByHand(topic, filepath.Join(topic, ".tmp"), p.Partition, p.Offset))
			}
			return err
		})
}

// readByHand reads and parses every offset file, and counts them.
func readByHand(dir string) (count int, err error) {
	topics, err := os.ReadDir(dir)
	if err != nil {
		return 0, err
	}
	for _, topic := range topics {
		if !topic.IsDir() {
			continue
		}
		files, err := os.ReadDir(filepath.Join(dir, topic.Name()))
		if err != nil {
			return 0, err
		}
		for _, file := range files {
			if file.IsDir() {
				continue
			}
			data, err := os.ReadFile(filepath.Join(dir, topic.Name(), file.Name()))
			if err != nil {
				return 0, err
			}
			if _, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64); err != nil {
				return 0, err
			}
			count++
		}
	}
	return count, nil
}

func BenchmarkOpenAndList(b *testing.B) {
	const positions = 100_000
	for _, perTopic := range []int{1000, 10} {
		b.Run(fmt.Sprint(perTopic, " to a topic"), func(b *testing.B) {
			dir := b.TempDir()
			for i := range positions {
				topic := filepath.Join(dir, fmt.Sprint("topic-", i/perTopic))
				if i%perTopic == 0 {
					require.NoError(b, os.MkdirAll(filepath.Join(topic, ".tmp"), 0o777))
				}
				require.NoError(b, os.WriteFile(filepath.Join(topic, fmt.Sprint(i%perTopic, ".offset")), fmt.Appendln(nil, i), 0o666))
			}
			byHand := func() error {
				count, err := readByHand(dir)
				require.Equal(b, positions, count)
				return err
			}
			require.NoError(b, byHand()) // the first reader pays for the files' access times
			syscall.Sync()               // or opening would wait behind the writing of the set-up
			compare(b, func() error {
				store, err := offsetstore.NewFileStore(dir)
				if err != nil {
					return err
				}
				all, err := store.List(b.Context())
				require.Equal(b, positions, len(all))
				return errors.Join(err, store.Close())
			}, byHand)
		})
	}
}
