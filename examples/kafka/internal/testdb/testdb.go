// Package testdb gives the examples' tests a PostgreSQL database.
package testdb

import (
	"crypto/rand"
	"database/sql"
	"os"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/offsetstore/offsetstore/internal/testenv"
)

// UseNewSchema points DATABASE_URL at a schema that is dropped when the test ends.
func UseNewSchema(t *testing.T) {
	server := os.Getenv("OFFSETSTORE_TEST_POSTGRES")
	if server == "" {
		testenv.Missing(t, "this test needs PostgreSQL: run it under scripts/with-postgres")
	}
	db, err := sql.Open("pgx", server)
	require.NoError(t, err)
	schema := "test_" + strings.ToLower(rand.Text())
	t.Cleanup(func() {
		_, err := db.Exec("DROP SCHEMA IF EXISTS " + schema + " CASCADE")
		assert.NoError(t, err)
		assert.NoError(t, db.Close())
	})
	_, err = db.Exec("CREATE SCHEMA " + schema)
	require.NoError(t, err)
	t.Setenv("DATABASE_URL", server)
	t.Setenv("PGOPTIONS", "-c search_path="+schema)
}
