//go:build linux

package powercut

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

type fileSystem struct {
	name    string
	pkg     string // the Debian package that has its mkfs
	modules []string
}

var fileSystems = []fileSystem{
	{"ext4", "e2fsprogs", nil}, // built into the kernel
	{"xfs", "xfsprogs", []string{"xfs"}},
	{"btrfs", "btrfs-progs", []string{"btrfs"}},
}

// tool fails rather than skips: whoever passed -powercut wants a result.
func tool(t *testing.T, name, pkg string) string {
	t.Helper()
	// Debian leaves sbin out of an ordinary user's PATH.
	for _, dir := range []string{"", "/usr/sbin/", "/sbin/"} {
		if path, err := exec.LookPath(dir + name); err == nil {
			return path
		}
	}
	t.Fatalf("%s is missing: this test needs Debian on amd64 with the package %s", name, pkg)
	return ""
}

func run(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	cmd := exec.Command(name, args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), "LC_ALL=C", "CGO_ENABLED=0")
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s\n%s", cmd, out)
	return string(out)
}

// find returns the first file under root that matches a pattern.
func find(t *testing.T, root string, patterns ...string) string {
	t.Helper()
	for _, pattern := range patterns {
		if paths, _ := filepath.Glob(filepath.Join(root, pattern)); len(paths) > 0 {
			return paths[0]
		}
	}
	t.Fatalf("%s has no %s; remove it to download it again", root, patterns[0])
	return ""
}

// debianRoot returns a cached directory with Debian's cloud kernel and static
// busybox unpacked in it. Nothing is installed.
func debianRoot(t *testing.T) string {
	cache, err := os.UserCacheDir()
	require.NoError(t, err)
	root := filepath.Join(cache, "offsetstore-powercut")
	if _, err := os.Stat(root); err == nil {
		return root
	}

	const meta = "linux-image-cloud-amd64"
	depends, _ := exec.Command(tool(t, "apt-cache", "apt"), "depends", meta).CombinedOutput()
	kernel := regexp.MustCompile(`linux-image-\d\S+`).Find(depends)
	require.NotNil(t, kernel, "apt does not know Debian's %s; run apt-get update\n%s", meta, depends)

	require.NoError(t, os.MkdirAll(cache, 0o777))
	stage, err := os.MkdirTemp(cache, "offsetstore-powercut-")
	require.NoError(t, err)
	defer os.RemoveAll(stage)
	for _, pkg := range []string{string(kernel), "busybox-static"} {
		t.Logf("downloading %s into %s (if that fails, run apt-get update)", pkg, root)
		run(t, stage, tool(t, "apt-get", "apt"), "download", pkg)
		run(t, stage, tool(t, "dpkg", "dpkg"), "-x", find(t, stage, pkg+"_*.deb"), "root")
	}
	unpacked := filepath.Join(stage, "root")
	modules := modulesDir(t, unpacked)
	run(t, stage, busybox(t, unpacked), "depmod", "-b", filepath.Join(modules, "../../.."), filepath.Base(modules))
	require.NoError(t, os.Rename(unpacked, root))
	return root
}

func busybox(t *testing.T, root string) string {
	return find(t, root, "bin/busybox", "usr/bin/busybox")
}

func modulesDir(t *testing.T, root string) string {
	return find(t, root, "lib/modules/*", "usr/lib/modules/*")
}

// loadOrder returns the files of the named kernel modules, each after those
// that it depends on.
func loadOrder(t *testing.T, dir string, names []string) []string {
	deps, err := os.ReadFile(filepath.Join(dir, "modules.dep"))
	require.NoError(t, err)
	var order []string
	var visit func(file string)
	visit = func(file string) {
		if slices.Contains(order, file) {
			return
		}
		_, rest, _ := strings.Cut("\n"+string(deps), "\n"+file+":")
		needs, _, _ := strings.Cut(rest, "\n")
		for _, need := range strings.Fields(needs) {
			visit(need)
		}
		order = append(order, file)
	}
	for _, name := range names {
		// A module that is not listed is built in.
		if m := regexp.MustCompile(`(?m)^(\S*/` + name + `\.ko\S*):`).FindSubmatch(deps); m != nil {
			visit(string(m[1]))
		}
	}
	return order
}

// buildInitramfs packs busybox, the modules that fs needs, the guest program
// and an init that mounts the disk with default options.
func buildInitramfs(t *testing.T, root, guest string, fs fileSystem) string {
	files := []string{busybox(t, root), guest}
	script := "#!/busybox sh\nset -e\n/busybox mkdir -p /dev /mnt\n/busybox mount -t devtmpfs dev /dev\n"
	modules := modulesDir(t, root)
	for _, file := range loadOrder(t, modules, append([]string{"virtio_pci", "virtio_blk"}, fs.modules...)) {
		files = append(files, filepath.Join(modules, file))
		script += "/busybox insmod /" + filepath.Base(file) + "\n"
	}
	script += fmt.Sprintf("/busybox mount -t %s /dev/vda /mnt\nexec /%s\n", fs.name, filepath.Base(guest))

	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "init"), []byte(script), 0o755))
	names := bytes.NewBufferString("init\n")
	for _, file := range files {
		require.NoError(t, os.Symlink(file, filepath.Join(dir, filepath.Base(file))))
		fmt.Fprintln(names, filepath.Base(file))
	}
	cmd := exec.Command(tool(t, "cpio", "cpio"), "--create", "--dereference", "--format=newc", "--file=initramfs")
	cmd.Dir, cmd.Stdin = dir, names
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return filepath.Join(dir, "initramfs")
}

// newDisk returns a sparse image, above the 300 MB that xfs requires.
func newDisk(t *testing.T, fs fileSystem) string {
	disk := filepath.Join(t.TempDir(), "disk")
	require.NoError(t, os.WriteFile(disk, nil, 0o600))
	require.NoError(t, os.Truncate(disk, 512<<20))
	run(t, "", tool(t, "mkfs."+fs.name, fs.pkg), "-q", disk)
	return disk
}
