"""Host lists such as `gpu[01-03,7],head`."""

import re
from collections.abc import Iterable
from itertools import groupby, product

from rota.slurm.errors import SlurmError

MAX_HOSTS = 65_536
_PATTERN = r"(?:[^\s,\[\]]|\[[0-9]{1,9}(?:-[0-9]{1,9})?(?:,[0-9]{1,9}(?:-[0-9]{1,9})?)*\])+"


def expand(text: str) -> list[str]:
    if re.sub(_PATTERN, "", text).strip(", \t\r\n"):
        raise SlurmError(f"Invalid hostlist: {text[:200]}")
    names: list[str] = []
    for pattern in re.findall(_PATTERN, text):
        parts = re.split(r"\[(.*?)\]", pattern)
        for chosen in product(*(_numbers(part) if at % 2 else [part] for at, part in enumerate(parts))):
            names.append("".join(chosen))
            _check_count(len(names))
    return names


def _numbers(ranges: str) -> list[str]:
    found: list[str] = []
    for item in ranges.split(","):
        low, _, high = item.partition("-")
        if not (numbers := range(int(low), int(high or low) + 1)):
            raise SlurmError(f"Invalid hostlist: the range {item} runs backwards")
        _check_count(len(found) + len(numbers))
        found += (str(number).zfill(len(low)) for number in numbers)
    return found


def _check_count(count: int) -> None:
    if count > MAX_HOSTS:
        raise SlurmError(f"A hostlist can have {MAX_HOSTS:,} names")


def compress(names: Iterable[str]) -> str:
    """The shortest list that keeps the names in their order."""
    pieces = []
    for (prefix, is_numbered), run in groupby(map(_split, names), lambda name: (name[0], bool(name[1]))):
        numbers = [digits for _, digits in run]
        if is_numbered and len(numbers) > 1:
            pieces.append(f"{prefix}[{ranges(numbers)}]")
        else:
            pieces += (prefix + digits for digits in numbers)
    return ",".join(pieces)


def ranges(numbers: Iterable[str]) -> str:
    """Join numbers, with a range for each run of consecutive ones that are padded alike: `01-03,7`."""
    runs: list[list[str]] = []
    for digits in numbers:
        if runs and digits == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = digits
        else:
            runs.append([digits, digits])
    return ",".join(low if low == high else f"{low}-{high}" for low, high in runs)


def sort_key(name: str) -> tuple[str, int]:
    prefix, digits = _split(name)
    return prefix, int(digits or -1)


def _split(name: str) -> tuple[str, str]:
    prefix = name[: max(len(name.rstrip("0123456789")), len(name) - 9)]
    return prefix, name[len(prefix) :]
