"""The three ways to run a task, behind the one contract in `contract`."""
