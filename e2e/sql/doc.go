// Package sql tests sqlstore on PostgreSQL and SQLite.
package sql
