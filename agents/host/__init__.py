"""What this machine offers to jobs: its hardware, its runtimes and its folders.

It may import `files`, `runtimes` and `samplers`.
"""
