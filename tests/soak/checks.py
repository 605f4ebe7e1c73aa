"""Whether a process's memory, file descriptors and threads stayed flat during a soak."""

import os
import statistics
from pathlib import Path
from typing import NamedTuple


class Usage(NamedTuple):
    """One sample of a process's memory, open file descriptors and threads."""

    memory_mb: float
    """Anonymous memory, resident or swapped: mapped files come and go with the page cache."""
    descriptors: float
    threads: float

    @classmethod
    def of(cls, pid):
        status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        memory_kb = sum(int(status.get(key, "0").split()[0]) for key in ("RssAnon", "VmSwap"))
        return cls(memory_kb / 1024, len(os.listdir(f"/proc/{pid}/fd")), int(status["Threads"]))


# Kafka clients connect to a broker, and thread pools add a thread, only when they first need to.
ALLOWED_GROWTH = Usage(memory_mb=1.0, descriptors=3, threads=2)


def early_and_late(samples):
    """The medians of the second and the last quarter of a run. The first quarter is left for warming up."""
    quarter = len(samples) // 4
    if quarter < 3:
        raise ValueError(f"{len(samples)} samples are too few to show a trend")
    parts = samples[quarter : 2 * quarter], samples[-quarter:]
    return tuple(Usage(*map(statistics.median, zip(*part, strict=True))) for part in parts)


def growth(samples_by_process):
    """For each resource, a sentence about each process that gained more of it than is allowed."""
    found = {resource: [] for resource in Usage._fields}
    for name, samples in samples_by_process.items():
        early, late = early_and_late(samples)
        for resource, before, after, allowed in zip(Usage._fields, early, late, ALLOWED_GROWTH, strict=True):
            if after - before > allowed:
                found[resource].append(f"{name} went from {before:.1f} to {after:.1f}")
    return found
