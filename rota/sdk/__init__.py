"""The Python client of the gateway.

It is part of the base install, so it may import only `specfile`, `config`, `fs`, the schemas and light libraries.
"""
