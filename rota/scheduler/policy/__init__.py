"""Policy: the weights, quotas and limits of users and projects, and the parsing of their values.

Of the scheduler it may import only `fit`.
"""
