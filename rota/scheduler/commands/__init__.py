"""Deciding commands: submissions, changes to jobs, and what admins do.

Handlers enter themselves in `registry`, and `dispatch` calls them. It may import `lifecycle`, `policy` and `forecast`.
"""
