"""Readers of single keys: each takes one value of a document, and returns what the spec holds or raises `Invalid`.

`rota.specfile.keys` says which key has which reader. Of `specfile`, it may import only `document`.
"""
