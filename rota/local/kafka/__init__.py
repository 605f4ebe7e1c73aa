"""The embedded Apache Kafka broker: its jars, its Java, its configuration and its access rules.

It may import `home` and all below it.
"""
