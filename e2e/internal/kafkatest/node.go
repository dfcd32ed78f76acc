package kafkatest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// node is one process of Apache Kafka.
type node struct {
	t       testing.TB
	dir     string
	options []string // for java
	cmd     *exec.Cmd
	ended   chan struct{}
}

// Java returns a command that runs one of Kafka's main classes.
func Java(t testing.TB, args ...string) *exec.Cmd {
	jars := filepath.Join(getenv(t, "OFFSETSTORE_TEST_KAFKA_JARS"), "*")
	return exec.CommandContext(t.Context(), "java", append([]string{"@" + configFile("java.options"), "-cp", jars}, args...)...)
}

func configFile(name string) string {
	_, self, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(self), "..", "..", "..", "scripts", "kafka", name)
}

// newNode formats a node's storage. settings are lines of server.properties.
func newNode(t testing.TB, settings []string, formatArgs ...string) *node {
	n := &node{t: t, dir: t.TempDir()}
	common, err := os.ReadFile(configFile("test.properties"))
	require.NoError(t, err)
	settings = append([]string{string(common), "log.dirs=" + filepath.Join(n.dir, "data")}, settings...)
	require.NoError(t, os.WriteFile(n.properties(), []byte(strings.Join(settings, "\n")), 0o666))
	format := []string{"kafka.tools.StorageTool", "format", "-t", "offsetstoreTestCluster", "-c", n.properties()}
	out, err := Java(t, append(format, formatArgs...)...).CombinedOutput()
	require.NoError(t, err, "%s", out)
	t.Cleanup(func() {
		if n.ended != nil {
			<-n.ended // the test's context has killed it
		}
	})
	return n
}

func (n *node) properties() string { return filepath.Join(n.dir, "server.properties") }

func (n *node) logPath() string { return filepath.Join(n.dir, "log") }

func (n *node) start() {
	log, err := os.Create(n.logPath())
	require.NoError(n.t, err)
	defer log.Close()
	cmd, ended := Java(n.t, append(n.options, "kafka.Kafka", n.properties())...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(n.t, cmd.Start())
	n.cmd, n.ended = cmd, ended
	go func() {
		defer close(ended)
		_ = cmd.Wait() // it is always ended by a signal
	}()
}

func (n *node) awaitStart() {
	for deadline := time.After(3 * time.Minute); ; {
		log, err := os.ReadFile(n.logPath())
		require.NoError(n.t, err)
		if strings.Contains(string(log), "Kafka Server started") {
			return
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-n.ended:
			n.t.Fatalf("Kafka ended:\n%s", log)
		case <-deadline:
			n.t.Fatalf("Kafka did not start:\n%s", log)
		}
	}
}

func (n *node) stop(how os.Signal) {
	require.NoError(n.t, n.cmd.Process.Signal(how))
	<-n.ended
}

var givenPorts sync.Map

// freeAddr lies below the ephemeral range, so that nobody is given its port while
// its node is down.
func freeAddr() string {
	for {
		addr := fmt.Sprintf("127.0.0.1:%d", 10000+rand.IntN(10000))
		if _, given := givenPorts.LoadOrStore(addr, true); given {
			continue
		}
		if listener, err := net.Listen("tcp", addr); err == nil {
			_ = listener.Close()
			return addr
		}
	}
}
