"""The WebSocket routes, one module for each subject.

Each sends a snapshot or a backlog, and then changes as they happen. It may import `routes`, `web`, `readers` and
all below them.
"""
