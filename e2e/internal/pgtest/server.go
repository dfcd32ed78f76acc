package pgtest

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

// Server is a PostgreSQL server that belongs to one test.
type Server struct {
	DSN string // a URL, which stays the same across restarts

	t        testing.TB
	bin, dir string
	port     int
	exited   chan struct{}
}

// Start creates a cluster and serves it on a loopback port until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, bin: binaries(t)}

	// Not t.TempDir, which only its owner may enter.
	dir, err := os.MkdirTemp("", "pgtest")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	require.NoError(t, handOver(dir))
	s.dir = dir
	out, err := s.command("initdb", "--no-sync", "--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C").CombinedOutput()
	require.NoError(t, err, "initdb: %s", out)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	s.port = listener.Addr().(*net.TCPAddr).Port
	require.NoError(t, listener.Close())
	s.DSN = fmt.Sprintf("postgres://postgres@127.0.0.1:%d/postgres?sslmode=disable", s.port)

	s.start()
	t.Cleanup(s.stop)
	return s
}

// Restart stops the server as a crash would, without a checkpoint, and returns
// once it has recovered. Call it from the test's goroutine.
func (s *Server) Restart() {
	s.t.Helper()
	s.stop()
	s.start()
}

func (s *Server) start() {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	require.NoError(s.t, err)
	defer log.Close()
	cmd := s.command("postgres", "-h", "127.0.0.1", "-p", strconv.Itoa(s.port), "-k", "")
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(s.t, cmd.Start())
	exited := make(chan struct{})
	s.exited = exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()

	db, err := sql.Open("pgx", s.DSN)
	require.NoError(s.t, err)
	defer db.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for db.PingContext(ctx) != nil {
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-ctx.Done():
			_ = cmd.Process.Kill()
		case <-exited:
		}
		out, _ := os.ReadFile(log.Name())
		s.t.Fatalf("PostgreSQL did not start:\n%s", out)
	}
}

func (s *Server) stop() {
	s.t.Helper()
	select {
	case <-s.exited:
	default:
		out, err := s.command("pg_ctl", "stop", "--mode=immediate", "--no-wait").CombinedOutput()
		require.NoError(s.t, err, "pg_ctl: %s", out)
		<-s.exited
	}
}

func (s *Server) command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, name), args...)
	cmd.Dir = s.dir
	cmd.Env = append(os.Environ(), "PGDATA="+filepath.Join(s.dir, "data"))
	confine(cmd)
	return cmd
}

// binaries finds the server's programs, which Debian keeps off PATH.
func binaries(t testing.TB) string {
	t.Helper()
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1])
	}
	return filepath.Dir(testenv.Tool(t, "initdb"))
}
