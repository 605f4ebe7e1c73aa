"""Routes of other systems, each served only under `--compat NAME`.

They translate to and from Rota's own, and may import `routes`, `sockets` and all below them.
"""
