"""The one error of this package."""


class LocalError(Exception):
    """Something on this machine is in the way. The message is one sentence, with the cause and the fix."""
