"""What an agent keeps through its own restart: its folder, its store of ranks, and its unconfirmed reports.

`session` is the node's side of the protocol with the scheduler. It may import `keeper`.
"""
