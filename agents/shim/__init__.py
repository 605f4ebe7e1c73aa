"""The shim: the process that holds an interactive command's terminal or pipes, so that they outlive the agent.

There is one for each `rota exec`, and one in place of the task of a job with `stdin` or `tty`. It starts before
every such command, so it imports little. It may import `runtimes` and `keeper`.
"""
