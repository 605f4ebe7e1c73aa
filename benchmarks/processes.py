"""Readings of a running process, for the benchmarks."""


def cpu_seconds(process):
    """The user and system time of a `psutil.Process`, without its children's."""
    return sum(process.cpu_times()[:2])
