"""Commands that only look: at experiments, resources, usage, events and simulations.

It may import `display`.
"""
