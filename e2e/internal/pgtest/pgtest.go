// Package pgtest gives tests a PostgreSQL database. It registers the driver "pgx".
package pgtest

import (
	"crypto/rand"
	"database/sql"
	"net/url"
	"os"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

// DSN returns the address of a new, empty schema on the server that
// OFFSETSTORE_TEST_POSTGRES names. The schema is dropped when the test ends.
func DSN(t testing.TB) string {
	t.Helper()
	server := os.Getenv("OFFSETSTORE_TEST_POSTGRES")
	if server == "" {
		testenv.Missing(t, "this test needs PostgreSQL: set OFFSETSTORE_TEST_POSTGRES to a server's URL, or run it under scripts/with-postgres")
	}
	db, err := sql.Open("pgx", server)
	require.NoError(t, err)
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxIdleConns(0)

	schema := "test_" + strings.ToLower(rand.Text())
	_, err = db.Exec("CREATE SCHEMA " + schema)
	require.NoError(t, err, "on the server in OFFSETSTORE_TEST_POSTGRES")
	t.Cleanup(func() {
		_, err := db.Exec("SET lock_timeout = '30s'; DROP SCHEMA " + schema + " CASCADE")
		require.NoError(t, err)
	})
	return With(server, "search_path", schema)
}

// With returns dsn with one more setting of the driver or the server.
func With(dsn, name, value string) string {
	u, err := url.Parse(dsn)
	if err != nil || !strings.HasPrefix(u.Scheme, "postgres") {
		return dsn + " " + name + "='" + value + "'"
	}
	query := u.Query()
	query.Set(name, value)
	u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return u.String()
}
