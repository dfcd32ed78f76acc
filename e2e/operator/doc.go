// Package operator runs the command as a process: beside Apache Kafka's own tool, beside
// the released version, and with a history that is killed, full or forbidden.
package operator
