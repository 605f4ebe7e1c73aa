"""The steps around a rank's tasks, one file each: preparing its files and runtime, and storing what it wrote.

`base` has the contract and `runner` the order. A hook may use the agent's files and runtimes, but not `ranks`.
"""
