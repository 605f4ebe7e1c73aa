"""Slurm's notation for options, times, sizes, job ids and host lists. It imports only the standard library."""
