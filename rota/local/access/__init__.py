"""Access from other machines: certificates, trusting a gateway, and joining a node.

Agents use `membership`, so that module must not need the server's libraries.
"""
