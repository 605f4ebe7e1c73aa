"""Policy: the weights, quotas and limits of users and projects, and how their values are typed.

It imports nothing else of the scheduler.
"""
