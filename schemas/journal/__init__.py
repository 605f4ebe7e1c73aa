"""What the journal holds: facts, and the records that carry them.

They are kept for ever, so a type never changes its meaning. It may import `messages`, `spec` and `base`.
"""
