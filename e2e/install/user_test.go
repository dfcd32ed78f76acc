//go:build unix && !race

package install

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

// A user is the environment in which someone runs go and git.
type user []string

// newUser has no git settings and an empty module cache, and can fetch only from folders.
func newUser(t *testing.T, proxies ...string) user {
	testenv.Tool(t, "git")
	cache := user(nil).run(t, ".", "go", "env", "GOMODCACHE")
	proxies = append(proxies, filepath.Join(cache, "cache", "download"))
	return user{
		"GOMODCACHE=" + t.TempDir(),
		"GOBIN=" + t.TempDir(),
		"GOPROXY=file://" + strings.Join(proxies, ",file://"),
		"GOENV=off", "GOPRIVATE=", "GONOPROXY=", "GOSUMDB=off", "GOTOOLCHAIN=local", "GOWORK=off",
		// With a release's flags, all users share compiled packages wherever their caches lie.
		"GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ALLOW_PROTOCOL=file",
	}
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

func (u user) clone(t *testing.T, url string) string {
	dir := t.TempDir()
	u.run(t, dir, "git", "clone", "--quiet", url, ".")
	return dir
}

// snapshot commits the work tree, with its uncommitted changes, to main of a new repository.
func (u user) snapshot(t *testing.T) string {
	const checkout = "../.."
	repo := t.TempDir()
	files := user(nil).run(t, checkout, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
	for name := range strings.SplitSeq(strings.TrimSuffix(files, "\x00"), "\x00") {
		from, to := filepath.Join(checkout, name), filepath.Join(repo, name)
		info, err := os.Stat(from)
		if errors.Is(err, fs.ErrNotExist) {
			continue // deleted, and not yet committed
		}
		require.NoError(t, err)
		data, err := os.ReadFile(from)
		require.NoError(t, err)
		require.NoError(t, os.MkdirAll(filepath.Dir(to), 0o777))
		require.NoError(t, os.WriteFile(to, data, info.Mode()))
	}
	u.run(t, repo, "git", "init", "--quiet", "--initial-branch=main")
	u.run(t, repo, "git", "config", "user.name", "Maintainer")
	u.run(t, repo, "git", "config", "user.email", "maintainer@example.com")
	u.run(t, repo, "git", "add", "--all")
	u.run(t, repo, "git", "commit", "--quiet", "--message=Snapshot")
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
	for _, dir := range released {
		machine.run(t, filepath.Join(clone, dir), "go", "mod", "tidy") // also what the dependencies' tests import
		machine.run(t, filepath.Join(clone, dir), "go", "mod", "download")
	}
}
