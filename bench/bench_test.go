package main

import (
	"encoding/xml"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func tiny(t *testing.T) config {
	all := regexp.MustCompile("")
	return config{dir: t.TempDir(), loads: all, stores: all, files: true, rounds: 1, turn: time.Millisecond, shrink: 1000}
}

func TestEveryStoreIsMeasuredAndDrawn(t *testing.T) {
	cfg := tiny(t)
	cfg.chart = filepath.Join(t.TempDir(), "chart.svg")
	var out strings.Builder
	require.NoError(t, run(&out, cfg))
	require.Contains(t, out.String(), "After 1000 commits to 100 partitions")

	svg, err := os.ReadFile(cfg.chart)
	require.NoError(t, err)
	var drawn struct {
		Text []string `xml:"text"`
	}
	require.NoError(t, xml.Unmarshal(svg, &drawn))
	for _, c := range contenders {
		if c.missing {
			continue
		}
		require.Contains(t, out.String(), "| "+c.name)
		require.Contains(t, drawn.Text, c.name)
	}
}

// forgetful keeps only its first commit.
type forgetful struct {
	store
	used bool
}

func (f *forgetful) commit(batch []position) error {
	if f.used {
		return nil
	}
	f.used = true
	return f.store.commit(batch)
}

func TestAStoreThatDropsCommitsFailsTheRun(t *testing.T) {
	honest := contenders
	t.Cleanup(func() { contenders = honest })
	contenders = []contender{{name: "forgetful", open: func(dir string, writers int) (store, error) {
		s, err := openJournal(dir, writers)
		return &forgetful{store: s}, err
	}}}
	require.ErrorContains(t, run(new(strings.Builder), tiny(t)), "not its last commit")
}
