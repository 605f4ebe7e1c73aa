"""The scheduler's side of its sessions with nodes: which reports count, and which nodes are silent.

It may import `commands` and `lifecycle`.
"""
