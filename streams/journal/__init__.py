"""The journal on Kafka: its reader, its fenced writer, and the snapshots that shorten a replay.

It may import `kafka` and the projections.
"""
