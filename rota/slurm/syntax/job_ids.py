"""Job ids. `41` is experiment 41, and `41_7` is the task 7 of its array.

An array's task also has a number of its own, its raw id, from which the experiment and the task can be computed.
"""

import re
from collections.abc import Sequence

from rota.slurm.errors import SlurmError

MAX_ARRAY_SIZE = 4_000_001
_RAW_FORMS = ((10**9, 10**4), (10**10, 10**7))
"""The first raw id of each form, and how many each experiment has. Scripts seed NumPy with a raw id, which takes only
32 bits, so the short form is used wherever it stays below that."""
_RAW_SPREAD = 1009
"""Lightning and JAX derive a port from the last digits of a raw id, so those must differ between arrays."""


class JobId:
    """What a user typed to name jobs: an experiment, perhaps some of its array's tasks, and perhaps a step."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([0-9]{1,18})(?:_([0-9]+|\[[0-9,:%-]+\]|\*))?(?:\.(\w+))?", text)
        if not match or not int(match[1]):
            raise SlurmError(f"Invalid job id {text[:100]}")
        self.text = text
        self.experiment = int(match[1])
        self.tasks = None if match[2] in (None, "*") else set(parse_array(match[2].strip("[]"))[0])
        self.step: str | None = match[3]
        for first, size in reversed(_RAW_FORMS):
            if self.experiment >= first:
                self.experiment, rest = divmod(self.experiment - first, size)
                self.tasks = {(rest - _RAW_SPREAD * self.experiment) % size}
                break


def parse_list(text: str) -> list[JobId]:
    return [JobId(each) for each in re.findall(r"(?:\[[^\]]*\]|[^,\s])+", text)]


def raw_id(experiment: int, task: int | None) -> int:
    if task is None:
        return experiment
    short, long = (
        first + experiment * size + (task + _RAW_SPREAD * experiment) % size for first, size in _RAW_FORMS
    )
    return short if task < _RAW_FORMS[0][1] and short < 2**32 else long


def parse_array(text: str) -> tuple[Sequence[int], int | None]:
    """The sorted task ids of `--array`, and how many may run at once. One range is returned as a `range`."""
    invalid = SlurmError(
        f"Invalid job array specification {text[:100]!r}; "
        f"write it like 0-15, 1,3,8, 0-15:4 or 0-15%2, with ids below {MAX_ARRAY_SIZE}"
    )
    listed, percent, most = text.strip().partition("%")
    if percent and not re.fullmatch("[0-9]{1,9}", most):
        raise invalid
    spans = []
    for item in listed.strip("[]").split(","):
        if not (
            match := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([1-9][0-9]{0,8}))?)?", item.strip())
        ):
            raise invalid
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
        if not spans[-1] or spans[-1][-1] >= MAX_ARRAY_SIZE:
            raise invalid
    if sum(map(len, spans)) > MAX_ARRAY_SIZE:
        raise invalid
    return spans[0] if len(spans) == 1 else sorted(set().union(*spans)), int(most or 0) or None
