"""Turns the gateway's databases into the rows of `rota export`. All of it runs in worker processes.

It reads stored facts and records, and replays no state, so that any range of the journal can be read by itself.
"""
