"""Thin clients on confluent-kafka: a producer, a reader of one topic, an admin, and Rota's topics.

Agents use it too, so it may import only `config` and the schemas.
"""
