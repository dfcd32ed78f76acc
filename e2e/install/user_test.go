//go:build unix && !race

package install

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

const checkout = "../.."

// A user is the environment in which someone runs go and git.
type user []string

// newUser has no git settings and none of our modules, and can fetch only from folders.
func newUser(t *testing.T, proxies ...string) user {
	testenv.Tool(t, "bash")
	testenv.Tool(t, "git")
	cache := user(nil).run(t, ".", "go", "env", "GOMODCACHE")
	proxies = append(proxies, filepath.Join(cache, "cache", "download"))
	return user{
		"GOMODCACHE=" + borrow(t, cache),
		"GOBIN=" + t.TempDir(),
		"GOPROXY=file://" + strings.Join(proxies, ",file://"),
		"GOENV=off", "GOPRIVATE=", "GONOPROXY=", "GOSUMDB=off", "GOTOOLCHAIN=local", "GOWORK=off",
		// With a release's flags, all users share compiled packages wherever their caches lie.
		"GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
	}
}

// borrow returns a module cache that links to other people's modules in the
// machine's, since unpacking them again takes longer than the tests do. Our own
// modules and git's clones stay apart, so no trial version is left behind.
func borrow(t *testing.T, machine string) string {
	cache := t.TempDir()
	host, owner, _ := strings.Cut(path.Dir(module), "/")
	link := func(dir string, except ...string) {
		require.NoError(t, os.MkdirAll(filepath.Join(cache, dir), 0o777))
		entries, _ := os.ReadDir(filepath.Join(machine, dir)) // what is not linked is fetched
		for _, entry := range entries {
			if name := entry.Name(); entry.IsDir() && !slices.Contains(except, name) {
				require.NoError(t, os.Symlink(filepath.Join(machine, dir, name), filepath.Join(cache, dir, name)))
			}
		}
	}
	for _, dir := range []string{".", "cache/download"} {
		link(dir, "cache", host)
		link(filepath.Join(dir, host), owner)
	}
	return cache
}

// fromGit makes the module's URL lead to repo.
func (u user) fromGit(repo string) user {
	return slices.Concat(u, user{
		"GOPRIVATE=" + module,
		"GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repo + ".insteadOf",
		"GIT_CONFIG_VALUE_0=https://" + module,
	})
}

func (u user) command(t *testing.T, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), u...)
	return cmd
}

// run returns the trimmed output of a command that must succeed.
func (u user) run(t *testing.T, dir string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := u.command(t, dir, args...)
	cmd.Stderr = &stderr
	start := time.Now()
	stdout, err := cmd.Output()
	if took := time.Since(start); took > time.Second {
		t.Logf("%.0f s: %s", took.Seconds(), strings.Join(args, " "))
	}
	require.NoError(t, err, "%s\n%s%s", cmd, stdout, &stderr)
	return strings.TrimSpace(string(stdout))
}

// fail returns the output of a command that must fail.
func (u user) fail(t *testing.T, dir string, args ...string) string {
	t.Helper()
	out, err := u.command(t, dir, args...).CombinedOutput()
	require.Error(t, err, "%s\n%s", args, out)
	return string(out)
}

// installed is where go install put the command.
func (u user) installed(t *testing.T) string {
	return filepath.Join(u.run(t, ".", "go", "env", "GOBIN"), "offsetstore")
}

// newModule makes a module outside the checkout, with the named programs of testdata.
func (u user) newModule(t *testing.T, programs ...string) string {
	dir := t.TempDir()
	for _, program := range programs {
		require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", program))))
	}
	u.run(t, dir, "go", "mod", "init", "example.com/app")
	return dir
}

// newImporter makes a module that imports the named modules of ours. It is no
// program, so that building it links nothing.
func (u user) newImporter(t *testing.T, dirs ...string) string {
	app, source := u.newModule(t), []byte("package app\n")
	for _, dir := range dirs {
		source = fmt.Appendf(source, "import _ %q\n", path.Join(module, dir))
	}
	require.NoError(t, os.WriteFile(filepath.Join(app, "app.go"), source, 0o666))
	return app
}

func (u user) clone(t *testing.T, url string) string {
	dir := t.TempDir()
	u.run(t, dir, "git", "clone", "--quiet", url, ".")
	return dir
}

// snapshot returns a new repository whose main is the checkout's history, which
// the pins name, and then a commit with the work tree's uncommitted changes.
func (u user) snapshot(t *testing.T) string {
	if shallow, err := user(nil).command(t, checkout, "git", "rev-parse", "--is-shallow-repository").Output(); err != nil || string(shallow) != "false\n" {
		testenv.Missing(t, "this test needs a clone with its whole history: run git fetch --unshallow")
	}
	from, err := filepath.Abs(checkout)
	require.NoError(t, err)
	repo := t.TempDir()
	u.run(t, repo, "git", "clone", "--quiet", "--no-checkout", from, ".")
	u.run(t, repo, "git", "config", "user.name", "Maintainer")
	u.run(t, repo, "git", "config", "user.email", "maintainer@example.com")
	u.run(t, repo, "git", "checkout", "--quiet", "-B", "main")
	u.run(t, repo, "git", "--work-tree", from, "add", "--all")
	u.run(t, repo, "git", "commit", "--quiet", "--allow-empty", "--message=Snapshot")
	u.run(t, repo, "git", "reset", "--quiet", "--hard")
	return repo
}

// fillCache fetches the dependencies into the machine's module cache, which is
// every user's proxy. Only this reaches the configured proxy, and it never asks
// for our own modules, since the replace lines are still there.
func fillCache(t *testing.T, clone string) {
	configured := user(nil).run(t, ".", "go", "env", "GOPROXY")
	proxies := strings.FieldsFunc(configured, func(r rune) bool { return r == ',' || r == '|' })
	proxies = append(slices.DeleteFunc(proxies, func(p string) bool { return p == "direct" }), "off")
	machine := user{"GOPROXY=" + strings.Join(proxies, ","), "GOSUMDB=off", "GOWORK=off"}
	// The workspace can select other versions than any one module does.
	machine.run(t, clone, "env", "-u", "GOWORK", "go", "list", "-deps", "./cmd/offsetstore")
	for _, dir := range released(t) {
		machine.run(t, filepath.Join(clone, dir), "go", "mod", "tidy") // also what the dependencies' tests import
		machine.run(t, filepath.Join(clone, dir), "go", "mod", "download")
	}
}
