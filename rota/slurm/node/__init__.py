"""What runs inside a job, on the agent's Python: the supervisor of each rank, and the tasks of job steps.

The supervisor starts once for each job of an array, so its imports are kept few.
"""
