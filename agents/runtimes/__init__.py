"""The three ways to run a task: as a process, in a new container, or in a running one.

`base` has their contract. It may import `state`, `keeper` and `samplers`.
"""
