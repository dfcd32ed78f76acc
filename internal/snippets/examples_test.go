package snippets

import (
	"go/ast"
	"go/build"
	"go/doc"
	"go/parser"
	"go/token"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// example is a file in which all that does not run is blanked out.
type example struct {
	path string
	code []word
}

type goFile struct {
	*ast.File
	path   string
	source []byte
}

func (f goFile) isTest() bool { return strings.HasSuffix(f.path, "_test.go") }

func runningExamples(t *testing.T, tree fs.FS) (examples []example) {
	for _, files := range packages(t, tree) {
		byExamples, byTests := used(files, examplesWithOutput(files)), used(files, tests(files))
		for _, f := range files {
			inProgram := !f.isTest() && f.Name.Name == "main"
			runs := func(d ast.Decl) bool { return byExamples[d] || inProgram && byTests[d] }
			if slices.ContainsFunc(f.Decls, runs) {
				examples = append(examples, example{f.path, blankOut(t, f, runs)})
			}
		}
	}
	return examples
}

// packages parses the test files, and all under examples/, that are built on Linux.
func packages(t *testing.T, tree fs.FS) map[string][]goFile {
	linux := build.Context{GOOS: "linux", GOARCH: "amd64", Compiler: "gc", ReleaseTags: build.Default.ReleaseTags, JoinPath: path.Join}
	linux.OpenFile = func(name string) (io.ReadCloser, error) { return tree.Open(name) }
	found := map[string][]goFile{}
	require.NoError(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.IsDir() && (entry.Name() == "testdata" || strings.ContainsAny(entry.Name()[:1], "._")) {
			return fs.SkipDir
		}
		isExample := strings.HasSuffix(name, "_test.go") || strings.HasPrefix(name, "examples/") && strings.HasSuffix(name, ".go")
		if !isExample {
			return nil
		}
		if built, err := linux.MatchFile(path.Split(name)); err != nil || !built {
			return err
		}
		source, err := fs.ReadFile(tree, name)
		if err != nil {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, source, parser.ParseComments)
		if err != nil {
			return err
		}
		key := path.Dir(name) + " " + file.Name.Name
		found[key] = append(found[key], goFile{file, name, source})
		return nil
	}))
	return found
}

// examplesWithOutput are the only ones that go test runs.
func examplesWithOutput(files []goFile) (names []string) {
	for _, f := range files {
		for _, e := range doc.Examples(f.File) {
			if f.isTest() && (e.Output != "" || e.EmptyOutput) {
				names = append(names, "Example"+e.Name)
			}
		}
	}
	return names
}

func tests(files []goFile) (names []string) {
	for _, f := range files {
		for _, d := range f.Decls {
			if fn, ok := d.(*ast.FuncDecl); ok && f.isTest() && fn.Recv == nil && strings.HasPrefix(fn.Name.Name, "Test") {
				names = append(names, fn.Name.Name)
			}
		}
	}
	return names
}

// used returns the declarations of names, those that they mention, and so on.
func used(files []goFile, names []string) map[ast.Decl]bool {
	declaring := map[string][]ast.Decl{}
	for _, f := range files {
		for _, d := range f.Decls {
			for _, name := range declaredBy(d) {
				declaring[name] = append(declaring[name], d)
			}
		}
	}
	delete(declaring, "_")
	found := map[ast.Decl]bool{}
	for i := 0; i < len(names); i++ {
		for _, d := range declaring[names[i]] {
			if !found[d] {
				found[d] = true
				names = append(names, mentionedIn(d)...)
			}
		}
	}
	return found
}

// declaredBy files a method under its type, since a call through an interface does not name it here.
func declaredBy(d ast.Decl) (names []string) {
	switch d := d.(type) {
	case *ast.FuncDecl:
		if d.Recv != nil {
			return mentionedIn(d.Recv.List[0].Type)[:1]
		}
		return []string{d.Name.Name}
	case *ast.GenDecl:
		for _, spec := range d.Specs {
			switch spec := spec.(type) {
			case *ast.TypeSpec:
				names = append(names, spec.Name.Name)
			case *ast.ValueSpec:
				for _, name := range spec.Names {
					names = append(names, name.Name)
				}
			}
		}
	}
	return names
}

// mentionedIn leaves out the names after a dot, which are not the package's.
func mentionedIn(root ast.Node) (names []string) {
	ast.Inspect(root, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.SelectorExpr:
			names = append(names, mentionedIn(node.X)...)
			return false
		case *ast.Ident:
			names = append(names, node.Name)
		}
		return true
	})
	return names
}

// blankOut keeps the package clause and the imports, which declare nothing.
func blankOut(t *testing.T, f goFile, runs func(ast.Decl) bool) []word {
	code, err := scan(f.source)
	require.NoError(t, err, f.path)
	for _, d := range f.Decls {
		if runs(d) || len(declaredBy(d)) == 0 {
			continue
		}
		for i, w := range code {
			if at := f.FileStart + token.Pos(w.offset); d.Pos() <= at && at < d.End() {
				code[i].text = ""
			}
		}
	}
	return code
}
