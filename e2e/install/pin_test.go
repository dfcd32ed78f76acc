//go:build unix && !race

package install

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const stale = "if a pin is too old, commit your work and run scripts/pin"

// checkPins shows that each library builds with only what its own pins bring.
func checkPins(t *testing.T, u user, repo string) {
	requirement := regexp.MustCompile(regexp.QuoteMeta(module) + `\S* v\S+-\S*\d{14}-([0-9a-f]{12})`)
	for _, dir := range nested(t) {
		t.Run(dir+" alone", func(t *testing.T) {
			defer func() {
				if t.Failed() {
					t.Log(stale)
				}
			}()
			for _, pin := range requirement.FindAllStringSubmatch(read(t, repo, dir, "go.mod"), -1) {
				require.NoError(t, u.command(t, repo, "git", "merge-base", "--is-ancestor", pin[1], "main").Run(), "%s is no commit of main", pin[0])
			}
			if strings.HasPrefix(dir, "cmd/") {
				app := u.newModule(t)
				u.run(t, app, "go", "get", "-tool", path.Join(module, dir)+"@main")
				// Not "go tool", which ignores -trimpath and so would compile SQLite again.
				u.run(t, app, "go", "install", "tool")
				checkCommand(t, u, u.installed(t))
				return
			}
			app := u.newImporter(t, dir)
			u.run(t, app, "go", "get", path.Join(module, dir)+"@main")
			u.run(t, app, "go", "build")
			u.run(t, app, "go", "mod", "tidy")
			// Go loads the requirements of the pinned commits too, in some commands.
			assert.NotContains(t, u.run(t, app, "go", "mod", "graph"), "v0.0.0-00010101")
		})
	}
}

func TestPinRepairsAPinThatIsTooOld(t *testing.T) {
	slow(t)
	u := newUser(t)
	repo := u.snapshot(t)
	fillCache(t, u.clone(t, repo))
	get := func() (u user, app string) {
		u = newUser(t).fromGit(repo)
		app = u.newImporter(t, "saramastore")
		u.run(t, app, "go", "get", module+"/saramastore@main")
		return u, app
	}

	u.run(t, repo, "scripts/pin")
	write(t, repo, "franzstore/added.go", "package franzstore\n\nconst Added = 1\n")
	write(t, repo, "saramastore/added.go", "package saramastore\n\nimport \""+module+"/franzstore\"\n\nconst _ = franzstore.Added\n")
	write(t, repo, "saramastore/go.mod", read(t, repo, "saramastore/go.mod")+"\n// An edit.\n")
	assert.Contains(t, u.fail(t, repo, "scripts/pin"), "commit these first:\nsaramastore/go.mod")
	u.run(t, repo, "git", "add", "--all")
	u.run(t, repo, "git", "commit", "--quiet", "--message=Use a name that the pinned commit lacks")
	before, app := get()
	assert.Contains(t, before.fail(t, app, "go", "build"), "undefined: franzstore.Added")

	write(t, repo, "README.md", "unfinished")
	u.run(t, repo, "git", "add", "README.md")
	u.run(t, repo, "scripts/pin")
	assert.Equal(t, "M  README.md", u.run(t, repo, "git", "status", "--porcelain"), "other work must stay uncommitted")
	after, app := get()
	after.run(t, app, "go", "build")
	assert.NotContains(t, after.run(t, app, "go", "mod", "graph"), "v0.0.0-00010101")
	u.run(t, filepath.Join(repo, "examples", "kafka"), "go", "list", "-deps", ".") // refuses a go.mod that lags behind

	head := u.run(t, repo, "git", "rev-parse", "HEAD")
	u.run(t, repo, "scripts/pin")
	assert.Equal(t, head, u.run(t, repo, "git", "rev-parse", "HEAD"), "a second run has nothing to do")
}

func TestAnImportOfAnotherModulesInternalsIsRefused(t *testing.T) {
	u := newUser(t)
	repo := u.snapshot(t)
	u.run(t, repo, "scripts/check-imports")
	write(t, repo, "franzstore/internal/feed/stray_windows_test.go", "package feed\n\nimport _ \""+module+"/internal/testenv\"\n")
	assert.Contains(t, u.fail(t, repo, "scripts/check-imports"), "stray_windows_test.go:3")
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
}
