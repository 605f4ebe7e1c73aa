"""Slurm's commands, as clients of a Rota cluster.

Each command starts often, so this package imports neither click nor `specfile`: the gateway checks what it submits.
"""
