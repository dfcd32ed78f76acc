// Package own runs the examples with a loop of their own as processes, on Apache Kafka
// and PostgreSQL.
package own
