"""The gateway: HTTP, WebSocket and the dashboard.

It follows the journal into a state and a database of its own, and changes things only by sending commands to the
scheduler. It may import everything but `agents`, `local` and `cli`.
"""
