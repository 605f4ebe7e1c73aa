"""The HTTP routes, one module for each subject.

A route checks the caller's rights, and then runs a query or sends a command. It may import `web`, `readers` and all
below them.
"""
