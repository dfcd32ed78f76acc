package saramastore

import _ "github.com/IBM/sarama"
