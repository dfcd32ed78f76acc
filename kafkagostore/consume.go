package kafkagostore

import _ "github.com/segmentio/kafka-go"
