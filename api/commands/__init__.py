"""Sending commands to the scheduler until the journal shows their outcome, and logging who viewed what.

It may import `ingest` and `stores`.
"""
