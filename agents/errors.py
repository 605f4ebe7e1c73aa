"""The two ways in which a node says no, each as one sentence with the cause and the fix."""


class AgentError(Exception):
    """The agent cannot run. Its tasks are left alone."""


class StartError(Exception):
    """A rank cannot start. The job fails, and the node stays ready."""
