"""The patterns of --output, --error and --input."""

import os
import re
from collections.abc import Mapping


def file_name(pattern: str, env: Mapping[str, str]) -> str:
    """Fill in a pattern such as `%x-%j.out` from a script's or a task's variables."""
    if "\\" in pattern:
        return pattern.replace("\\", "")
    job, step = env.get("SLURM_JOB_ID", ""), env.get("SLURM_STEP_ID")
    task = env.get("SLURM_ARRAY_TASK_ID", "4294967294")
    numbers = {
        "A": env.get("SLURM_ARRAY_JOB_ID", job),
        "a": task,
        "b": task[-1],
        "j": job,
        "n": env.get("SLURM_NODEID", "0"),
        "t": env.get("SLURM_PROCID", "0"),
    }
    words = {
        "%": "%",
        "N": env.get("SLURMD_NODENAME", ""),
        "s": step or "batch",
        "u": env.get("SLURM_JOB_USER", ""),
        "x": env.get("SLURM_JOB_NAME", ""),
    }

    def fill(match: re.Match[str]) -> str:
        width, letter = min(int(match[1] or 0), 10), match[2]
        if letter == "J":
            return job.zfill(width) + (f".{step}" if step else "")
        return numbers[letter].zfill(width) if letter in numbers else words.get(letter, match[0])

    return re.sub(r"%([0-9]{0,9})(.)", fill, pattern)


def open_output(path: str, *, append: bool) -> int:
    """Open an output file, making its folder. Every write appends, so that several tasks can share it."""
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if append else os.O_TRUNC), 0o666)
