package main

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const beProgram = "RESUME_TEST_RUN_MAIN"

func TestMain(m *testing.M) {
	if os.Getenv(beProgram) != "" {
		main()
	}
	os.Exit(m.Run())
}

// job is one file and the directory for its position.
type job struct {
	t         *testing.T
	dir, path string
}

func newJob(t *testing.T, text string) job {
	j := job{t, t.TempDir(), filepath.Join(t.TempDir(), "app.log")}
	j.write(text)
	return j
}

func (j job) write(text string) { require.NoError(j.t, os.WriteFile(j.path, []byte(text), 0o666)) }

func (j job) append(text string) {
	f, err := os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0)
	require.NoError(j.t, err)
	_, err = f.WriteString(text)
	require.NoError(j.t, errors.Join(err, f.Close()))
}

func (j job) args(n int) []string { return []string{"-dir", j.dir, "-n", strconv.Itoa(n), j.path} }

// prints requires a run to print want, and returns its stderr.
func (j job) prints(n int, want string) string {
	j.t.Helper()
	code, stdout, stderr := call(j.args(n)...)
	require.Zero(j.t, code, stderr)
	require.True(j.t, stdout == want, "printed %.80q, want %.80q", stdout, want)
	return stderr
}

func (j job) fails(cause string) string {
	j.t.Helper()
	code, stdout, stderr := call(j.args(0)...)
	require.Equal(j.t, 1, code, stderr)
	require.Empty(j.t, stdout)
	require.Contains(j.t, stderr, cause)
	return stderr
}

func (j job) offsetFile() string {
	topic, err := topicFor(j.path)
	require.NoError(j.t, err)
	return filepath.Join(j.dir, topic, "0.offset")
}

// process is the program itself, set to print every line.
func (j job) process() *exec.Cmd {
	self, err := os.Executable()
	require.NoError(j.t, err)
	cmd := exec.CommandContext(j.t.Context(), self, j.args(0)...)
	cmd.Env = append(os.Environ(), beProgram+"=1")
	return cmd
}

func call(args ...string) (code int, stdout, stderr string) {
	var out, errs strings.Builder
	code = run(args, &out, &errs)
	return code, out.String(), errs.String()
}

// numbered returns the lines from first up to but not including end.
func numbered(first, end int) string {
	var b strings.Builder
	for i := first; i < end; i++ {
		fmt.Fprintf(&b, "%099d\n", i)
	}
	return b.String()
}

func TestEachRunContinuesTheLast(t *testing.T) {
	j := newJob(t, numbered(0, 3000))
	assert.Contains(t, j.prints(2, numbered(0, 2)), "saved offset 2,")
	stderr := j.prints(1500, numbered(2, 1502))
	assert.Contains(t, stderr, "resumed at line 3 ")
	assert.Contains(t, stderr, "saved offset 1002,")
	j.prints(0, numbered(1502, 3000))
	assert.Contains(t, j.prints(0, ""), "no more lines")
}

func TestDefaultsPrintTenLinesOfTheSample(t *testing.T) {
	t.Chdir("../..")
	text, err := os.ReadFile(sample)
	require.NoError(t, err)
	code, stdout, stderr := call("-dir", t.TempDir())
	require.Zero(t, code, stderr)
	assert.Equal(t, strings.Join(strings.SplitAfter(string(text), "\n")[:10], ""), stdout)
}

func TestAppendedLineCountsOnceItsNewlineIsThere(t *testing.T) {
	j := newJob(t, "")
	j.prints(0, "")
	j.append("one\ntw")
	assert.Contains(t, j.prints(0, "one\n"), "line 2 waits")
	j.append("o\r")
	j.prints(0, "")
	j.append("\nthree\n")
	j.prints(0, "two\r\nthree\n")
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestLineFinishedDuringARunIsNotCut(t *testing.T) {
	j := newJob(t, "one\ntw")
	require.Zero(t, run(j.args(0), writerFunc(func(p []byte) (int, error) {
		require.Equal(t, "one\n", string(p))
		j.append("o\n")
		return len(p), nil
	}), io.Discard))
	j.prints(0, "two\n")
}

func TestLinesArePrintedByteForByte(t *testing.T) {
	lines := []string{"\ufeffmark\r\n", "\r\n", "\n", "caf\xe9\x00\n", strings.Repeat("x", 3*batchBytes) + "\n", "a\rb\n"}
	j := newJob(t, strings.Join(lines, ""))
	for _, line := range lines {
		j.prints(1, line)
	}
	j.dir = t.TempDir()
	j.prints(0, strings.Join(lines, ""))
}

func TestChangedFileIsReportedWithAWayOut(t *testing.T) {
	for text, cause := range map[string]string{
		"":              "shrunk",
		"a\n":           "shrunk",
		"a\nb":          "shrunk",
		"a\nB\n":        "replaced",
		"x\ny\nz\nzz\n": "replaced",
	} {
		j := newJob(t, "a\nb\n")
		j.prints(0, "a\nb\n")
		j.write(text)
		j.fails(cause)
		assert.Contains(t, j.fails(cause), "delete "+j.offsetFile())
		require.NoError(t, os.Remove(j.offsetFile()))
		j.prints(0, text[:strings.LastIndex(text, "\n")+1])
	}
}

func TestOffsetWrittenByHand(t *testing.T) {
	j := newJob(t, "a\nb\nc\n")
	j.prints(1, "a\n")
	require.NoError(t, os.WriteFile(j.offsetFile(), []byte("2\n"), 0o666))
	j.prints(0, "c\n")
	require.NoError(t, os.WriteFile(j.offsetFile(), []byte("two\n"), 0o666))
	j.fails("corrupt")
}

func TestAPositionThatTheFirstReleaseStoredIsResumed(t *testing.T) {
	j := newJob(t, "a\nb\nc\n")
	path, err := filepath.EvalSymlinks(j.path)
	require.NoError(t, err)
	dir := filepath.Join(j.dir, fmt.Sprintf("app_log-%.8x", sha256.Sum256([]byte(path))))
	require.NoError(t, os.Mkdir(dir, 0o777))
	stored := fmt.Sprintf("2\nmetadata=\"sha256:%x\"\n", sha256.Sum256([]byte("a\nb\n")))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "0.offset"), []byte(stored), 0o666))
	j.prints(0, "c\n")
}

func TestEachFileHasItsOwnPosition(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"app.log", "app.log", "日本 語.txt", ".hidden", strings.Repeat("n", 250)} {
		j := job{t, dir, filepath.Join(t.TempDir(), name)}
		j.write("a\nb\n")
		j.prints(1, "a\n")
	}
}

func TestEveryPathToAFileSharesItsPosition(t *testing.T) {
	j := newJob(t, "a\nb\nc\n")
	j.prints(1, "a\n")
	t.Chdir(filepath.Dir(j.path))
	j.path = "./app.log"
	j.prints(1, "b\n")
	err := os.Symlink("app.log", "link")
	if _, statErr := os.Stat("link"); err != nil || statErr != nil {
		t.Skip("cannot make a symbolic link:", errors.Join(err, statErr))
	}
	j.path = "link"
	j.prints(1, "c\n")
}

func TestKillSkipsNoLine(t *testing.T) {
	const total = 50 * batchLines
	j := newJob(t, numbered(0, total))
	random := rand.New(rand.NewPCG(1, 2))
	seen := 0 // every line before this one has been printed
	for range 10 {
		cmd := j.process()
		pipe, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		// The pipe is small, so the program cannot run far past this point.
		reader := bufio.NewReader(pipe)
		head := make([]byte, 100*(1+random.IntN(3*batchLines)))
		_, err = io.ReadFull(reader, head)
		require.NoError(t, err)
		require.NoError(t, cmd.Process.Kill())
		tail, err := io.ReadAll(reader)
		require.NoError(t, err)
		require.Error(t, cmd.Wait())

		out := string(head) + string(tail)
		out = out[:strings.LastIndex(out, "\n")+1]
		first, err := strconv.Atoi(out[:99])
		require.NoError(t, err)
		require.LessOrEqual(t, first, seen, "lines were skipped")
		require.LessOrEqual(t, seen-first, batchLines, "more than a batch was repeated")
		end := first + strings.Count(out, "\n")
		require.True(t, out == numbered(first, end), "lines are not consecutive")
		seen = max(seen, end)
	}
	code, rest, stderr := call(j.args(0)...)
	require.Zero(t, code, stderr)
	assert.True(t, strings.HasSuffix(rest, numbered(seen, total)), "lines were skipped")
}

func TestClosedPipeSavesNoUnprintedLine(t *testing.T) {
	j := newJob(t, "a\nb\n")
	j.prints(1, "a\n")
	r, w, err := os.Pipe()
	require.NoError(t, err)
	defer w.Close()
	require.NoError(t, r.Close())
	cmd := j.process()
	cmd.Stdout = w
	var exit *exec.ExitError
	require.ErrorAs(t, cmd.Run(), &exit)
	j.prints(0, "b\n")
}

func TestFailedWriteSavesNothing(t *testing.T) {
	j := newJob(t, "a\nb\n")
	full := writerFunc(func([]byte) (int, error) { return 1, errors.New("disk full") })
	var stderr strings.Builder
	assert.Equal(t, 1, run(j.args(0), full, &stderr))
	assert.Contains(t, stderr.String(), "disk full")
	j.prints(0, "a\nb\n")
}

func TestBadInputNamesItsCause(t *testing.T) {
	j := newJob(t, "a\n")
	for _, c := range []struct {
		args  []string
		code  int
		cause string
	}{
		{[]string{"-h"}, 0, "usage:"},
		{[]string{"-n", "-1"}, 2, `"-1"`},
		{[]string{"-n", "ten"}, 2, `"ten"`},
		{[]string{"-lines"}, 2, "-lines"},
		{[]string{j.path, "-n", "1"}, 2, "after the flags"},
		{[]string{"missing.log"}, 1, "missing.log"},
		{[]string{j.dir}, 1, "not a regular file"},
		{[]string{newJob(t, "\xff\xfea\x00\n\x00").path}, 1, "UTF-16"},
		{[]string{"-dir", j.path, j.path}, 1, "app.log"},
	} {
		code, stdout, stderr := call(append([]string{"-dir", j.dir}, c.args...)...)
		assert.Equal(t, c.code, code, c.args)
		assert.Empty(t, stdout, c.args)
		assert.Contains(t, stderr, c.cause)
	}
}
