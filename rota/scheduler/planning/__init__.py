"""The scheduling pass: fair share, placement, reservations, backfill and preemption.

`planner` is the entry point. It may import `lifecycle`, `policy` and `fit`.
"""
