"""Read-only commands that report on experiments, resources, usage, events and simulations.

It may import `display`.
"""
