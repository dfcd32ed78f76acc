// Package kafka holds one suite that every client adapter passes against a
// broker. To add an adapter, add a row to the table in clients_test.go.
package kafka
