"""The node's disk: measuring it, dropping the caches that no job uses, and noticing when it is short.

The agent uses `manager.py`. `rota.agents.files.leases` keeps a deletion away from the files of a job that is starting.
"""
