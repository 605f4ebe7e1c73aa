"""Turning the options of sbatch, salloc and srun into an experiment."""
