package snippets

import (
	"fmt"
	"io/fs"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// snippet is a Go block of a page.
type snippet struct {
	place string
	runs  [][]word // with an elision between each two
}

var (
	goBlock = regexp.MustCompile("(?ims)^[ \t]*(?:```|~~~)+ *go(?:lang)?\\b[^\n]*\n(.*?)^[ \t]*(?:```|~~~)")
	elision = regexp.MustCompile(`(?m)^[ \t]*// \.\.\.[ \t\r]*$`)
)

func snippetsOf(t *testing.T, tree fs.FS) (snippets []snippet) {
	pages, err := fs.Glob(tree, "docs/*.md")
	require.NoError(t, err)
	for _, page := range append(pages, "README.md") {
		content, err := fs.ReadFile(tree, page)
		require.NoError(t, err)
		text := string(content)
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			s := snippet{place: fmt.Sprintf("%s:%d", page, 1+strings.Count(text[:at[0]], "\n"))}
			for _, part := range elision.Split(text[at[2]:at[3]], -1) {
				run, err := scan([]byte(part))
				require.NoError(t, err, s.place)
				s.runs = append(s.runs, run)
			}
			snippets = append(snippets, s)
		}
	}
	return snippets
}

// drift returns "" if an example holds the snippet, and otherwise tells of the nearest.
func (s snippet) drift(examples []example) string {
	most, nearest := 0, ""
	for _, e := range examples {
		agreed, difference := s.compare(e)
		if difference == "" {
			return ""
		}
		if agreed > most {
			most, nearest = agreed, difference
		}
	}
	return s.place + " is in no example that the tests run" + nearest
}

// compare counts the words up to the first difference.
func (s snippet) compare(e example) (agreed int, difference string) {
	code := e.code
	for _, run := range s.runs {
		end := find(code, run)
		if end < 0 {
			n, line := longestStart(code, run)
			if n == len(run) {
				return agreed + n, fmt.Sprintf("; %s:%d has it, but not as whole lines", e.path, line)
			}
			return agreed + n, fmt.Sprintf("; it follows %s to line %d, and then has %q", e.path, line, run[n].text)
		}
		code, agreed = code[end:], agreed+len(run)
	}
	return agreed, ""
}
