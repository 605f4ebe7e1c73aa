"""Kafka clients, the journal on Kafka, and the Faust processors."""
