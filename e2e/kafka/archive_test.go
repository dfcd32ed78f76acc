//go:build unix

package kafka

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

func TestKillsAndAFreezeLeaveEachRecordInOneFileOnApacheKafka(t *testing.T) {
	dir := t.TempDir()
	c := newChaos(t, kafkatest.Apache, memberSettings{Archive: dir})
	c.join(0)
	c.join(1)
	c.settle(2)
	for kill := range 20 {
		c.catchAtWork(kill % 2)
		c.kill(kill % 2)
		c.join(kill % 2)
	}
	c.settle(2)
	c.catchAtWork(0)
	require.NoError(t, c.members[0].cmd.Process.Signal(syscall.SIGSTOP))
	c.settle(1)
	c.catchUp()
	require.NoError(t, c.members[0].cmd.Process.Signal(syscall.SIGCONT))
	c.settle(2)
	c.catchAtWork(0)
	c.catchUp()
	c.leave(0)
	c.leave(1)

	names, err := filepath.Glob(filepath.Join(dir, "*.txt"))
	require.NoError(t, err)
	var lines []string
	for _, name := range names {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		lines = append(lines, strings.Fields(string(text))...)
	}
	slices.Sort(lines)
	assert.Equal(t, []int{c.produced, c.produced}, []int{len(lines), len(slices.Compact(lines))})
	reported, err := c.reports.Stat()
	require.NoError(t, err)
	assert.Greater(t, int(reported.Size())/memberReport, c.produced, "no batch has come again")
}
