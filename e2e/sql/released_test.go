package sql_test

import (
	"bufio"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/e2e/internal/released"
	"github.com/offsetstore/offsetstore/internal/testenv"
)

func buildReleasedOperator(t *testing.T) (program string) {
	root := released.Extract(t)
	program = filepath.Join(root, "operator.exe")
	cmd := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", program)
	cmd.Dir = filepath.Join(root, "e2e", "sql", "testdata", "operator")
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return program
}

// startOperator returns a function that gives the program a line, and returns its answer.
func (d database) startOperator(program string) (run func(line string) string) {
	cmd := exec.CommandContext(d.Context(), program, d.driver, d.dsn)
	in, err := cmd.StdinPipe()
	require.NoError(d, err)
	out, err := cmd.StdoutPipe()
	require.NoError(d, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(d, cmd.Start())
	d.Cleanup(func() { _ = cmd.Wait() })
	answers := bufio.NewScanner(out)
	return func(line string) string {
		_, _ = fmt.Fprintln(in, line) // a program that has ended has said why
		answers.Scan()
		return answers.Text()
	}
}

func TestReleasedMemberVoidsEpochAndProgressAndCanBeRolledBackTo(t *testing.T) {
	testenv.Long(t)
	program := buildReleasedOperator(t)
	onEach(t, func(t *testing.T, d database) {
		released := d.startOperator(program)
		for _, line := range []string{"set 7", "commit 7", "transact 7"} { // prepares its statements
			require.Equal(t, "7", released(line))
		}
		m := d.member()
		m.has(7, 0)

		for _, lines := range []string{
			"commit 41",
			"commit 30, commit 40",
			"transact 30, transact 40",
			"set 30, set 40",
			"delete, set 40",
			"set 40",
			"commit 40 another-topic-id",
			"transact 40 another-topic-id",
		} {
			require.NoError(t, m.Commit(t.Context(), withProgress(inEpoch(3, at(0, 40, 0)))))
			require.Equal(t, "40", released("claim"))
			require.Equal(t, []position{withProgress(inEpoch(3, at(0, 40, 0)))}, m.list(), "a claim moves nothing")
			for line := range strings.SplitSeq(lines, ", ") {
				require.Regexp(t, `^(\d+|none)$`, released(line))
			}
			assert.Zero(t, m.list()[0].Epoch, lines)
			assert.Zero(t, m.list()[0].Progress, lines)
		}

		require.NoError(t, m.Commit(t.Context(), withProgress(inEpoch(3, at(0, 50, 0)))))
		rolledBack := d.startOperator(program)
		assert.Equal(t, "50", rolledBack("claim"))
		assert.Equal(t, "60", rolledBack("transact 60"))
		m.has(60, 0)
	})
}
