"""Runs searches: Optuna samples and prunes in worker processes, and each decision is sent as a command.

It may import the gateway's commands, queries, ingest and stores. Only `study` imports Optuna.
"""
