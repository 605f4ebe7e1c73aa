"""Commands that start and administer a cluster: its roles, nodes, policy, tokens and backups.

It may import the other commands, and loads server code only inside the command that needs it.
"""
