"""Functions that a running job calls to report metrics and progress. Outside a job they do nothing.

Users' training loops import this module, so it needs only the standard library, and it ignores write errors
so that a full disk does not stop the training.
"""

import contextlib
import json
import os
from typing import SupportsFloat, SupportsInt


def metric(name: str, value: SupportsFloat, step: SupportsInt | None = None) -> None:
    """Report one value of a metric, such as a loss. It may be a one-element tensor or a NumPy number.

    Raises ValueError if `name` is "step", which is reserved.
    """
    if name == "step":
        raise ValueError("'step' is not a metric's name: pass it as step=N beside a metric")
    line: dict[str, float] = {name: float(value)}
    if step is not None:
        line["step"] = int(step)
    _append(line)


def progress(done: SupportsFloat, total: SupportsFloat = 1) -> None:
    """Report how far the job has come: `progress(3, 10)`, or `progress(0.3)`."""
    whole = float(total)
    _append({"progress": float(done) / whole if whole else 1.0})


def _append(line: dict[str, float]) -> None:
    path = os.environ.get("ROTA_METRICS_FILE")
    if not path:
        return
    # One unbuffered write, so that lines from several processes never mix.
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(json.dumps(line).encode() + b"\n")
