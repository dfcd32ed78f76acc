// Package kafkastore tests Kafka's own committed offsets as a store.
package kafkastore
