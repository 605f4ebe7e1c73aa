"""Queries on the cluster as it is, or as it was at any position of the journal.

A query is a plain function of a `ClusterView`, so a worker process can run it for the past. It may import `ingest`
and `stores`.
"""
