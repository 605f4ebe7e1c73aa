"""Rota's jobs and nodes in Slurm's words and tables."""
