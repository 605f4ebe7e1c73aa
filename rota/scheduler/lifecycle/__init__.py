"""What becomes of jobs: attempts and their verdicts, dependencies, prefetching and declined jobs.

Each function yields facts, and its caller applies one before asking for the next. It may import `policy` and `fit`.
"""
