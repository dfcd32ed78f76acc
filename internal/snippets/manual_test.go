package snippets

import (
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

func enterClone(t *testing.T) {
	if _, err := os.Stat("../../examples/kafka/go.mod"); err != nil {
		testenv.Missing(t, "this test needs a clone, since a module's zip leaves out the modules below it")
	}
	t.Chdir("../..")
}

// manual moves to the top of the clone, and returns the text of each page.
func manual(t *testing.T) map[string]string {
	enterClone(t)
	names, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	pages := map[string]string{}
	for _, name := range append(names, "README.md") {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		pages[name] = string(text)
	}
	return pages
}

func TestEveryExportedNameIsInTheManual(t *testing.T) {
	mentioned := map[string]bool{"Unwrap": true}
	for _, text := range manual(t) {
		for _, word := range regexp.MustCompile(`\w+`).FindAllString(text, -1) {
			mentioned[word] = true
		}
	}
	for _, dir := range []string{".", "checkpoint", "history", "journal", "sqlstore", "storetest", "franzstore", "saramastore", "kafkagostore", "promstats"} {
		paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
		require.NoError(t, err)
		require.NotEmpty(t, paths, dir)
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
			require.NoError(t, err)
			for _, name := range exportedBy(file) {
				assert.True(t, mentioned[name], "%s exports %s", path, name)
			}
		}
	}
}

// exportedBy returns functions, types and values, and the methods of those types.
func exportedBy(file *ast.File) (names []string) {
	for _, d := range file.Decls {
		declared := declaredBy(d)
		if method, ok := d.(*ast.FuncDecl); ok && method.Recv != nil && ast.IsExported(declared[0]) {
			declared = []string{method.Name.Name}
		}
		names = append(names, slices.DeleteFunc(declared, func(name string) bool { return !ast.IsExported(name) })...)
	}
	return names
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages := manual(t)
	changelog, err := os.ReadFile("CHANGELOG.md")
	require.NoError(t, err)
	pages["CHANGELOG.md"] = string(changelog)
	for name, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(?:#([\w-]+))?\)`).FindAllStringSubmatch(goBlock.ReplaceAllString(text, ""), -1) {
			target := name
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(name), link[1])
			}
			assert.FileExists(t, target, "in %s", name)
			if link[2] != "" {
				assert.Contains(t, anchorsOf(pages[target]), link[2], "%s links to %s", name, target)
			}
		}
	}
}

// anchorsOf spells a page's headings as GitHub does.
func anchorsOf(page string) (anchors []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*?)\r?$`).FindAllStringSubmatch(page, -1) {
		anchors = append(anchors, strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}
