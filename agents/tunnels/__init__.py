"""The node's end of `rota exec`, `attach`, `forward` and `stack`.

A node accepts no connection, so for each of these it opens a WebSocket to the gateway at which the user waits. It
may import `ranks` and what is below that, and of the SDK its tunnel and multiplexer.
"""
