"""The side of job steps that srun runs: where the tasks go, and their streams and signals."""
