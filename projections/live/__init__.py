"""The live state: experiments, nodes, accounts and the queue, with its indexes, invariants and snapshots.

Only `rota.projections.apply` changes it. It imports no other projection.
"""
