package testenv

import (
	"bufio"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"
)

const childVar = "OFFSETSTORE_TEST_CHILD"

// RunChild is called first in TestMain. In a process made by [Child] it runs
// the named program and exits, with 1 and the error on stderr if there is one.
func RunChild(programs map[string]func(args []string) error) {
	name := os.Getenv(childVar)
	if name == "" {
		return
	}
	if err := programs[name](os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Child returns a command that runs one of the programs given to [RunChild], in
// a copy of the test binary that does not outlive the test.
func Child(t testing.TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, args...)
	// The race detector otherwise sleeps for a second at exit.
	cmd.Env = append(os.Environ(), childVar+"="+name, "GORACE=atexit_sleep_ms=0")
	return cmd
}

// KillAtRandom starts cmd, which prints a number on a line for each write that
// it has finished. It kills cmd at a random moment soon after the first line,
// and returns the last number.
func KillAtRandom(t testing.TB, cmd *exec.Cmd, rng *rand.Rand) int64 {
	t.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	lines := bufio.NewReader(stdout)
	first, _ := lines.ReadString('\n')
	time.Sleep(time.Duration(rng.Int64N(int64(5 * time.Millisecond))))
	_ = cmd.Process.Kill()
	rest, _ := io.ReadAll(lines)
	_ = cmd.Wait()
	numbers := strings.Fields(first + string(rest))
	if len(numbers) == 0 || stderr.Len() > 0 {
		t.Fatalf("the child failed before it was killed: %s", &stderr)
	}
	last, err := strconv.ParseInt(numbers[len(numbers)-1], 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	return last
}
