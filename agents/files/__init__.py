"""A node's side of jobs' outputs: the folders that hold them, and fetching, sending and storing them.

Everything here blocks, and runs on the threads of hooks and errands. It knows nothing of ranks or the keeper.
"""
