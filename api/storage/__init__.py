"""Disk space: the quota on uploads, garbage collection, the expiry of outputs, and what `rota du` adds up.

It imports the gateway, `readers` and `web`, and only routes import it.
"""
