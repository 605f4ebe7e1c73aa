"""A cluster on this machine: `rota up` with its home folder and supervisor, and backups.

It may import every role, and only the CLI imports it.
"""
