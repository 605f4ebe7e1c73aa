"""Electing the leading processor, and its term: inputs in, facts to the journal, and only then orders out.

Fencing of a deposed leader is in `journal.writer` and `rota.projections.journal`. It may import `journal` and
`kafka`.
"""
