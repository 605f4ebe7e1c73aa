"""Running ranks: matching them to the scheduler's orders, and taking each from preparation to its end.

`table` decides what orders do to the node's ranks, `reconciler` adds the keeper and the state store to that, and
`runner` is the life of one rank. It may import `hooks` and all below it.
"""
