"""Deciding commands: submissions, changes to jobs, and what admins do.

`dispatch` finds each command's handler. It may import `lifecycle`, `policy` and `forecast`.
"""
