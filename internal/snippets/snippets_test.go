package snippets

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEverySnippetIsInAnExampleThatRuns(t *testing.T) {
	enterClone(t)
	tree := os.DirFS(".")
	examples, snippets := runningExamples(t, tree), snippetsOf(t, tree)
	require.NotEmpty(t, snippets)
	for _, s := range snippets {
		if drift := s.drift(examples); drift != "" {
			t.Error(drift)
		}
	}
}

func TestOnlyWholeLinesThatRunBackASnippet(t *testing.T) {
	tree := fstest.MapFS{}
	for name, source := range map[string]string{
		"a/example_test.go": `package a_test
			func Example() {
				n := 4 * cores
				if err := helper(n); err != nil {
					return
				}
				open(
					"dir",
				)
				// Output:
			}
			func ExampleSilent() {
				silent()
			}
			func helper(n int) {
				helped()
			}
			func TestIt(t *testing.T) {
				tested()
			}`,
		"a/ignored_test.go":    "//go:build ignore\n\npackage a\nfunc Example() {\nignored()\n// Output:\n}",
		"a/testdata/a_test.go": "package a\nfunc Example() {\ndata()\n// Output:\n}",
		"examples/b/main.go": `package main
			func main() {
				flags()
			}
			func run() {
				serve(handler{})
			}
			type handler struct{}
			func (*handler) Handle() {
				handled()
			}
			func unused() {
				dead()
			}`,
		"examples/b/main_test.go": "package main\nfunc TestRun(t *testing.T) {\nrun()\nt.unused()\n}",
		"examples/c/main.go":      "package main\nfunc main() {\nuntested()\n}",
	} {
		tree[name] = &fstest.MapFile{Data: []byte(source)}
	}
	examples := runningExamples(t, tree)

	for code, backed := range map[string]bool{
		"n := 4*cores // why\nif err := helper(n); err != nil { return }\nopen(\"dir\")": true,

		"n := 4 * cores\n// ...\nopen(\"dir\")": true,
		"n := 4 * cores\nopen(\"dir\")":         false,
		"open(\"dir\")\n// ...\nn := 4 * cores": false,
		"helped()\n// ...\nhandled()":           false,

		"helped()": true, "serve(handler{})": true, "handled()": true,
		"n := 4": false, "helper(n)": false, `open("other")`: false,
		"silent()": false, "tested()": false, "ignored()": false, "data()": false,
		"flags()": false, "dead()": false, "untested()": false, "run()": false,
	} {
		for _, newline := range []string{"\n", "\r\n"} {
			page := "```sh\nls\n```\n\n- A list:\n  ```go\n" + code + "\n  ```\n"
			tree["README.md"] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(page, "\n", newline))}
			snippets := snippetsOf(t, tree)
			require.Len(t, snippets, 1)
			drift := snippets[0].drift(examples)
			assert.Equal(t, backed, drift == "", "%s\n%s", code, drift)
		}
	}
}
