package main_test

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf16"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"
)

// binDir holds the built command.
var binDir string

func TestMain(m *testing.M) {
	var err error
	if binDir, err = os.MkdirTemp("", "offsetstore-bin"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binDir)
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binDir, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("go build: %v\n%s", err, out))
	}
	m.Run()
}

// TestScripts runs the scripts that choose their own stores.
func TestScripts(t *testing.T) {
	files := slices.DeleteFunc(scripts(t, "*"), func(file string) bool {
		name := filepath.Base(file)
		return strings.HasPrefix(name, "each-") || strings.HasPrefix(name, "pair-")
	})
	runScripts(t, files, func(*testscript.Env) {})
}

// TestEachKindOfStore runs each-*.txtar with $STORE of every kind, and each-history-*.txtar
// with those that have one.
func TestEachKindOfStore(t *testing.T) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			needKinds(t, kind)
			files := scripts(t, "each-*")
			if kind == "kafka" {
				files = slices.DeleteFunc(files, func(file string) bool { return strings.Contains(file, "each-history-") })
			}
			runScripts(t, files, func(env *testscript.Env) {
				env.Setenv("STORE", newStore(env, kind, "store"))
			})
		})
	}
}

// TestEachPairOfStores runs pair-*.txtar with $FROM of every kind, and three
// empty stores $TO1 to $TO3 of every kind.
func TestEachPairOfStores(t *testing.T) {
	for _, from := range kinds {
		for _, to := range kinds {
			t.Run(from+"-"+to, func(t *testing.T) {
				needKinds(t, from, to)
				runScripts(t, scripts(t, "pair-*"), func(env *testscript.Env) {
					env.Setenv("FROM", newStore(env, from, "from"))
					env.Setenv("TO1", newStore(env, to, "to1"))
					env.Setenv("TO2", newStore(env, to, "to2"))
					env.Setenv("TO3", newStore(env, to, "to3"))
				})
			})
		}
	}
}

func scripts(t *testing.T, pattern string) []string {
	files, err := filepath.Glob(filepath.Join("testdata", "script", pattern+".txtar"))
	require.NoError(t, err)
	require.NotEmpty(t, files)
	return files
}

func runScripts(t *testing.T, files []string, setup func(*testscript.Env)) {
	t.Parallel()
	testdata, err := filepath.Abs("testdata")
	require.NoError(t, err)
	testscript.Run(t, testscript.Params{
		Files: files,
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", binDir)
			env.Setenv("TESTDATA", testdata)
			env.Setenv("TERM", "xterm")
			env.Values[worldKey{}] = &world{brokers: map[string]*broker{}}
			setup(env)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"offsetstore": command(func(ts *testscript.TestScript, args []string) { run(ts, 0, args) }),
			"exits":       command(exits),
			"rows":        command(rows),
			"encode":      command(encode),
			"unescape":    command(unescape),
			"generate":    command(generate),
			"enlarge":     command(enlarge),
			"damage":      command(damage),
			"seed":        command(seed),
			"holds":       command(holds),
			"hold":        command(hold),
			"broker":      command(startBroker),
			"hangup":      command(hangup),
			"topic":       command(topic),
			"produce":     command(produce),
			"record":      command(record),
			"transaction": command(transaction),
			"service":     command(service),
			"expire":      command(expire),
			"elect":       command(elect),
			"drop":        command(drop),
			"member":      command(member),
			"terminal":    command(terminal),
			"noted":       command(noted),
			"spoil":       command(spoil),
			"fault":       command(fault),
			"amnesia":     command(amnesia),
			"pending":     command(pending),
			"unstable":    command(unstable),
			"capture":     command(capture),
		},
	})
}

func command(f func(*testscript.TestScript, []string)) func(*testscript.TestScript, bool, []string) {
	return func(ts *testscript.TestScript, negated bool, args []string) {
		if negated {
			ts.Fatalf("this command cannot be negated")
		}
		f(ts, args)
	}
}

func number(ts *testscript.TestScript, text string) int {
	n, err := strconv.Atoi(text)
	ts.Check(err)
	return n
}

// exits CODE offsetstore ARG... expects that exit code.
func exits(ts *testscript.TestScript, args []string) { run(ts, number(ts, args[0]), args[2:]) }

// run also checks what holds for every run in a pipe. All the scripts'
// passwords contain "hunter2".
func run(ts *testscript.TestScript, want int, args []string) {
	code := 0
	err := ts.Exec("offsetstore", args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code = exit.ExitCode()
	} else {
		ts.Check(err)
	}
	stderr := ts.ReadFile("stderr")
	all := ts.ReadFile("stdout") + stderr
	switch {
	case code != want:
		ts.Fatalf("exit code %d, want %d", code, want)
	case (code == 1 || code == 2) && stderr == "":
		ts.Fatalf("a failure with no message")
	case code == 2 && all != stderr:
		ts.Fatalf("wrong usage wrote to stdout")
	case strings.Contains(stderr, "goroutine "):
		ts.Fatalf("a panic")
	case strings.Contains(all, "hunter2"):
		ts.Fatalf("a password was printed")
	case strings.ContainsFunc(all, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' || r == '\u202e' }):
		ts.Fatalf("a control character was printed: %q", all)
	}
}

// rows FILE compares the JSON of describe on stdout with a line for each object.
func rows(ts *testscript.TestScript, args []string) {
	var objects []map[string]json.RawMessage
	ts.Check(json.Unmarshal([]byte(ts.ReadFile("stdout")), &objects))
	var got strings.Builder
	for _, o := range objects {
		fmt.Fprintf(&got, "%s %s %s %s %s %s %s\n", o["topic"], o["partition"], o["offset"], o["log_start"], o["log_end"], o["lag"], o["status"])
	}
	if want := ts.ReadFile(args[0]); got.String() != want {
		ts.Fatalf("got\n%swant\n%s", &got, want)
	}
}

// encode FROM TO FORM... saves a file again with a bom, crlf or in utf16.
func encode(ts *testscript.TestScript, args []string) {
	text := ts.ReadFile(args[0])
	for _, form := range args[2:] {
		switch form {
		case "bom":
			text = "\ufeff" + text
		case "crlf":
			text = strings.ReplaceAll(text, "\n", "\r\n")
		case "utf16":
			data, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(text)))
			ts.Check(err)
			text = string(data)
		default:
			ts.Fatalf("unknown form %q", form)
		}
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[1]), []byte(text), 0o666))
}

// unescape FILE TEXT writes text that has Go's escapes.
func unescape(ts *testscript.TestScript, args []string) {
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(unquote(ts, args[1])), 0o666))
}

func unquote(ts *testscript.TestScript, escaped string) string {
	text, err := strconv.Unquote(`"` + escaped + `"`)
	ts.Check(err)
	return text
}

// capture NAME PATTERN sets a variable to the pattern's first group in stdout.
func capture(ts *testscript.TestScript, args []string) {
	match := regexp.MustCompile(args[1]).FindStringSubmatch(ts.ReadFile("stdout"))
	if match == nil {
		ts.Fatalf("no match")
	}
	ts.Setenv(args[0], match[1])
}

// generate FILE N writes a CSV of N positions.
func generate(ts *testscript.TestScript, args []string) {
	var data []byte
	for i := range number(ts, args[1]) {
		data = fmt.Appendf(data, "t,%d,%d\n", i, i+1)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o666))
}

// enlarge FILE SIZE adds a hole to a file.
func enlarge(ts *testscript.TestScript, args []string) {
	ts.Check(os.Truncate(ts.MkAbs(args[0]), int64(number(ts, args[1]))))
}

// damage FILE TEXT flips a bit where TEXT first stands in the file.
func damage(ts *testscript.TestScript, args []string) {
	data := []byte(ts.ReadFile(args[0]))
	data[strings.Index(string(data), args[1])] ^= 1
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o666))
}
