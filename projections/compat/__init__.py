"""Folds that give other systems' views of the journal.

It may import `specfile` and the schemas.
"""
