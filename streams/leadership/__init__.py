"""Leader election, and the leader's loop: read inputs, write facts to the journal, and only then send orders.

Fencing of a deposed leader is in `journal.writer` and `rota.projections.journal`. It may import `journal` and
`kafka`.
"""
