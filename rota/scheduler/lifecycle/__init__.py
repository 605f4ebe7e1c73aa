"""The lifecycle of jobs: attempts and retries, dependencies, timers, prefetching, and jobs that a node declines.

Each function yields facts, and its caller applies one before asking for the next. It may import `policy` and `fit`.
"""
