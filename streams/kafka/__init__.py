"""Plain Kafka I/O on confluent-kafka: topics, a producer, and a reader that joins no group."""
