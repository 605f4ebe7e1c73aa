"""Running ranks: matching them to the scheduler's orders, and taking each from preparation to its end.

`reconciler` holds the node's ranks, and `runner` is the life of one. It may import `hooks` and all below it.
"""
