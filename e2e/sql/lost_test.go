package sql_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var errCut = errors.New("the network is cut")

// network lies between a member and PostgreSQL. Once armed, it fails the next
// COMMIT for the client, and hands it to the test with the server's end intact.
type network struct {
	armed   atomic.Bool
	outage  atomic.Int32 // how many dials fail once the COMMIT is caught
	commits chan caught
}

type caught struct {
	server  net.Conn
	message []byte
}

// deliver passes the COMMIT on, and throws the reply away.
func (c caught) deliver(t *testing.T) {
	defer c.server.Close()
	_, err := c.server.Write(c.message)
	require.NoError(t, err)
	reply := make([]byte, 100)
	n, err := c.server.Read(reply)
	require.NoError(t, err)
	require.Contains(t, string(reply[:n]), "COMMIT")
}

type link struct {
	net.Conn
	network *network
	cut     atomic.Bool
}

func (l *link) Write(p []byte) (int, error) {
	if bytes.HasSuffix(p, []byte("commit\x00")) && l.network.armed.Swap(false) {
		l.cut.Store(true)
		l.network.commits <- caught{l.Conn, bytes.Clone(p)}
		return len(p), nil
	}
	if l.cut.Load() {
		return 0, errCut
	}
	return l.Conn.Write(p)
}

func (l *link) Read(p []byte) (int, error) {
	if l.cut.Load() {
		return 0, errCut
	}
	return l.Conn.Read(p)
}

func (l *link) SetDeadline(t time.Time) error {
	if l.cut.Load() {
		return nil
	}
	return l.Conn.SetDeadline(t)
}

func (l *link) Close() error {
	if l.cut.Load() {
		return nil
	}
	return l.Conn.Close()
}

// remoteMember returns a member that owns partition 0 at offset 5, and whose
// next COMMIT is caught.
func (d database) remoteMember() (m member, token int64, n *network) {
	n = &network{commits: make(chan caught)}
	config, err := pgx.ParseConfig(d.dsn)
	require.NoError(d, err)
	config.TLSConfig, config.Fallbacks = nil, nil
	config.DialFunc = func(ctx context.Context, kind, address string) (net.Conn, error) {
		if !n.armed.Load() && n.outage.Add(-1) >= 0 {
			return nil, errCut
		}
		conn, err := new(net.Dialer).DialContext(ctx, kind, address)
		return &link{Conn: conn, network: n}, err
	}
	db := stdlib.OpenDB(*config)
	d.Cleanup(func() { _ = db.Close() })
	m = join(d.TB, db)
	token = m.own(5)
	n.armed.Store(true)
	return m, token, n
}

func TestLostCommitIsSettled(t *testing.T) {
	onPostgres(t, func(t *testing.T, d database) {
		b := d.member()
		for name, c := range map[string]struct {
			to        int64
			committed bool
		}{
			"COMMIT arrives late":            {9, true},
			"COMMIT never arrives":           {9, false},
			"never arrives, with no advance": {5, false},
		} {
			b.exec(`DELETE FROM results`)
			a, token, network := d.remoteMember()
			network.outage.Store(3)
			ctx, cancel := context.WithCancel(t.Context())
			done := inBackground(func() error { return a.Transact(ctx, 5, at(0, c.to, token), handle) })
			commit := <-network.commits
			cancel()
			b.awaitWaiter()
			if c.committed {
				commit.deliver(t)
				assert.NoError(t, <-done, name)
				b.has(c.to, 1)
			} else {
				require.NoError(t, commit.server.Close())
				assert.ErrorContains(t, <-done, "rolled back", name)
				b.has(5, 0)
			}
		}
	})
}

func TestLostReplyIsSettledAfterAnotherHasClaimed(t *testing.T) {
	d := postgres(t)
	b := d.member()
	a, token, network := d.remoteMember()
	network.outage.Store(1 << 20)
	done := inBackground(func() error { return a.Transact(t.Context(), 5, at(0, 9, token), handle) })
	(<-network.commits).deliver(t)
	b.claim(0)
	network.outage.Store(0)
	assert.NoError(t, <-done)
	b.has(9, 1)
}

func TestLateCommitCannotUndoANewerWrite(t *testing.T) {
	d := postgres(t)
	b := d.member()
	a, token, network := d.remoteMember()
	older := inBackground(func() error { return a.Commit(t.Context(), at(0, 6, token)) })
	commit := <-network.commits
	require.Error(t, <-older)
	newer := inBackground(func() error { return a.Commit(t.Context(), at(0, 7, token)) })
	b.awaitWaiter()
	commit.deliver(t)
	require.NoError(t, <-newer)
	b.has(7, 0)
}
