"""`rota why`: what a job waits for, why each node cannot take it, and its place in the queue.

It only reads the state. It may import `planning`, `forecast` and `lifecycle`.
"""
