"""The hooks that give a job its Python environment, and run its `setup` command.

`shared_step` runs a command once for all the jobs of a node. It may import `hooks.base` and what that may.
"""
