"""The keeper: the small process that is the parent of a node's tasks, so that they outlive the agent.

It uses the standard library alone, and decides nothing: it starts, signals and reaps tasks, writes
their output to files and their exits to disk.
"""
