// The work is done by other processes, which the race detector does not watch.

//go:build unix && !race

package install

import (
	"crypto/sha256"
	"debug/buildinfo"
	"encoding/json"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/e2e/internal/kafkatest"
)

const (
	module  = "github.com/offsetstore/offsetstore"
	command = module + "/cmd/offsetstore"
	version = "v0.999.0"
	host    = runtime.GOOS + "/" + runtime.GOARCH
)

// slow skips a test unless it is asked for. Such tests take turns, since side by
// side each would compile the same packages into a cold build cache.
func slow(t *testing.T) {
	t.Helper()
	if os.Getenv("OFFSETSTORE_TEST_INSTALL") != "1" {
		t.Skip("this test builds every module afresh: set OFFSETSTORE_TEST_INSTALL=1 to run it")
	}
}

// nested returns the directories of the released modules other than the root.
func nested(t *testing.T) []string {
	return strings.Fields(read(t, checkout, "scripts", "modules.txt"))
}

func released(t *testing.T) []string { return append(nested(t), ".") }

func TestAReleaseInstalls(t *testing.T) {
	slow(t)
	maintainer, dist := newUser(t), t.TempDir()
	repo := maintainer.snapshot(t)
	fillCache(t, maintainer.clone(t, repo))
	maintainer.run(t, repo, "scripts/release", version, dist, host)
	require.NotContains(t, maintainer.run(t, repo, "git", "tag"), version, "building must not tag")
	maintainer.run(t, repo, "git", "fetch", filepath.Join(dist, "tags.bundle"), "refs/tags/*:refs/tags/*")
	u := newUser(t, filepath.Join(dist, "proxy"))

	t.Run("FileStore alone", func(t *testing.T) { checkFileStore(t, u, version) })
	t.Run("consumer", func(t *testing.T) { checkConsumer(t, u, module+"/franzstore@"+version) })
	t.Run("promstats", func(t *testing.T) {
		app := u.newImporter(t, "promstats")
		u.run(t, app, "go", "get", module+"/promstats@"+version)
		u.run(t, app, "go", "build")
	})
	t.Run("go install", func(t *testing.T) {
		u.run(t, t.TempDir(), "go", "install", command+"@"+version)
		assert.Contains(t, checkCommand(t, u, u.installed(t)), version)
	})
	t.Run("static binary with its checksum", func(t *testing.T) {
		name := fmt.Sprintf("offsetstore_%s_%s_%s", version, runtime.GOOS, runtime.GOARCH)
		binary := filepath.Join(dist, "bin", name)
		assert.Contains(t, checkCommand(t, u, binary), version)
		assert.Equal(t, fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(read(t, binary))), name), read(t, dist, "bin", "SHA256SUMS"))
		info, err := buildinfo.ReadFile(binary)
		require.NoError(t, err)
		assert.Contains(t, info.Settings, debug.BuildSetting{Key: "CGO_ENABLED", Value: "0"})
	})
	t.Run("the tags and the folder hold the same tidy modules", func(t *testing.T) {
		tagged := u.clone(t, repo)
		u.run(t, tagged, "git", "checkout", "--quiet", version)
		forge := newUser(t).fromGit(repo)
		for _, dir := range released(t) {
			assert.Equal(t, u.run(t, tagged, "git", "rev-parse", "HEAD"), u.run(t, tagged, "git", "rev-parse", path.Join(dir, version)+"^{commit}"), dir)
			assert.NotContains(t, read(t, tagged, dir, "go.mod"), "=>", dir)
			for _, requirement := range regexp.MustCompile(regexp.QuoteMeta(module)+`\S* (v\S+)`).FindAllStringSubmatch(read(t, tagged, dir, "go.mod"), -1) {
				assert.Equal(t, version, requirement[1], dir)
			}
			u.run(t, filepath.Join(tagged, dir), "go", "mod", "tidy", "-diff")
			query := path.Join(module, dir) + "@" + version
			assert.Equal(t, hashes(t, forge, query), hashes(t, u, query), dir)
		}
	})
}

func TestMainInstallsFromGit(t *testing.T) {
	slow(t)
	u := newUser(t)
	repo := u.snapshot(t)
	fillCache(t, u.clone(t, repo))
	u = u.fromGit(repo)

	t.Run("FileStore alone", func(t *testing.T) { checkFileStore(t, u, "main") })
	checkPins(t, u, repo)
	t.Run("consumer", func(t *testing.T) { checkConsumer(t, u, module+"@main", module+"/franzstore@main") })
	for _, adapter := range []string{"saramastore", "kafkagostore"} {
		t.Run(adapter+" with the root", func(t *testing.T) {
			app := u.newImporter(t, adapter)
			u.run(t, app, "go", "get", module+"@main", path.Join(module, adapter)+"@main")
			u.run(t, app, "go", "build")
		})
	}
	t.Run("go install in a clone", func(t *testing.T) {
		clone := u.clone(t, "https://"+module)
		u.run(t, clone, "env", "-u", "GOWORK", "go", "install", "./cmd/offsetstore")
		checkCommand(t, u, u.installed(t))
	})
}

func TestABadReleaseIsRefused(t *testing.T) {
	u := newUser(t)
	repo := u.snapshot(t)
	u.run(t, repo, "git", "tag", "franzstore/v0.998.0")
	refused := func(cause string, args ...string) {
		t.Helper()
		assert.Contains(t, u.fail(t, repo, append([]string{"scripts/release"}, args...)...), cause, args)
		assert.NoDirExists(t, filepath.Join(repo, "dist"), args)
	}
	refused("usage:", version)
	for _, bad := range []string{"0.1.0", "v0.1", "v0.01.0", "v2.0.0", "v1.0.0+x", "v1.0.0-rc.01"} {
		refused("is not like v0.1.0", bad, "dist")
	}
	refused("target 'linux'", version, "dist", "linux")
	refused("already tagged", "v0.998.0", "dist")
	refused("docs is not empty", version, "docs")
	require.NoError(t, os.Remove(filepath.Join(repo, "README.md")))
	refused("uncommitted changes", version, "dist")
}

// checkFileStore shows that the root module resumes, and brings no client or driver along.
func checkFileStore(t *testing.T, u user, at string) {
	app := u.newModule(t, "filestore")
	u.run(t, app, "go", "get", module+"@"+at)
	u.run(t, app, "go", "mod", "tidy")
	assert.Equal(t, "0", u.run(t, app, "go", "run", "."))
	assert.Equal(t, "1", u.run(t, app, "go", "run", "."))

	var required []string
	for _, word := range strings.Fields(read(t, app, "go.mod")) {
		if strings.Contains(word, ".") && strings.Contains(word, "/") {
			required = append(required, word)
		}
	}
	assert.ElementsMatch(t, []string{"example.com/app", module, "github.com/gofrs/flock", "github.com/google/renameio/v2", "golang.org/x/sync", "golang.org/x/sys", "golang.org/x/text"}, required)
}

// checkConsumer shows that a new module which gets the given modules resumes across a restart.
func checkConsumer(t *testing.T, u user, get ...string) {
	app := u.newModule(t, "consumer")
	u.run(t, app, append([]string{"go", "get"}, get...)...)
	u.run(t, app, "go", "mod", "tidy")
	u.run(t, app, "go", "build")

	broker := kafkatest.Start(t)
	broker.Create("orders", 1)
	for _, want := range [][]record{{{0, 0}, {0, 1}, {0, 2}}, {{0, 3}, {0, 4}}} {
		broker.Fill("orders", 0, len(want))
		c := startConsumer(t, app, broker.Addr, "orders")
		assert.Equal(t, want, c.take(len(want)))
		c.interrupt()
	}
}

// checkCommand shows that the command keeps a position, and returns what it says to --version.
func checkCommand(t *testing.T, u user, binary string) string {
	store := t.TempDir()
	u.run(t, store, binary, "--store", store, "set", "orders", "0", "42")
	assert.Equal(t, "42", u.run(t, store, binary, "--store", store, "get", "orders", "0"))
	return u.run(t, store, binary, "--version")
}

// hashes downloads a module, and returns what go.sum would say of it.
func hashes(t *testing.T, u user, query string) [2]string {
	var got struct{ Sum, GoModSum string }
	require.NoError(t, json.Unmarshal([]byte(u.run(t, t.TempDir(), "go", "mod", "download", "-json", query)), &got))
	require.NotEmpty(t, got.Sum)
	return [2]string{got.Sum, got.GoModSum}
}

func read(t *testing.T, elem ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(elem...))
	require.NoError(t, err)
	return string(data)
}
