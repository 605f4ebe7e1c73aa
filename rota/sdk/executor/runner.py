"""The program of a job that calls a function. It travels with cloudpickle as a zip file, and imports nothing of Rota.

It must start on any Python 3, so that it can say when that is the wrong version.
"""

from __future__ import annotations

import json
import os
import pickle
import sys
import traceback
from typing import Any

CALLS_VARIABLE = "ROTA_CALLS"
RESULT_FILE = "result.pickle"
"""A line of JSON with any `problem` or `traceback`, then the pickled return values, then any pickled exception."""
MAX_RESULT_BYTES = 1 << 30


class Problem(Exception):
    """The call could not be made, or its result cannot be returned."""


def main() -> int:
    path = os.path.join(os.environ["ROTA_OUTPUT_DIR"], RESULT_FILE)
    is_first_rank = os.environ.get("RANK", "0") == "0"
    if is_first_rank and os.path.exists(path):
        os.remove(path)  # an earlier attempt's
    header: dict[str, str] = {}
    try:
        pickles = _run(header)
    except Problem as problem:
        header["problem"], pickles = str(problem), []
        print(problem, file=sys.stderr)
    if is_first_rank:
        with open(path, "wb") as file:
            file.writelines([json.dumps(header).encode() + b"\n", *pickles])
    return 1 if header else 0


def _run(header: dict[str, str]) -> list[bytes]:
    function, calls = _load()
    values, failure = [], None
    try:
        for args, kwargs in calls:
            values.append(function(*args, **kwargs))
    except BaseException as error:
        failure = error
        frames = error.__traceback__ and error.__traceback__.tb_next
        header["traceback"] = "".join(traceback.format_exception(type(error), error, frames))
        print(header["traceback"], file=sys.stderr, end="")
    pickles = [_dumps(values, "its result")]
    if len(pickles[0]) > MAX_RESULT_BYTES:
        raise Problem("its result is over the limit of 1 GiB; write it to $ROTA_OUTPUT_DIR instead")
    return pickles if failure is None else [*pickles, _dumps(failure, "its exception")]


def _load() -> Any:
    with open(os.environ[CALLS_VARIABLE], "rb") as file:
        version, paths, pickles = pickle.load(file)
    if version != sys.version_info[:2]:
        raise Problem(
            f"the caller has Python {version[0]}.{version[1]}, and {os.environ['ROTA_NODE']} ran it with "
            f"{sys.version_info[0]}.{sys.version_info[1]} ({sys.executable}); functions travel only between "
            "equal versions, so install the caller's there, or give an `image` that has it"
        )
    sys.path[1:1] = map(os.path.abspath, paths)
    try:
        return [pickle.loads(each) for each in pickles[int(os.environ["ROTA_INDEX"])]]
    except Exception as error:
        fix = "; install it there, or give the executor an `environment`" * isinstance(error, ImportError)
        cause = f"{type(error).__name__}: {error}"
        raise Problem(f"the function cannot be loaded on {os.environ['ROTA_NODE']} ({cause}){fix}") from None


def _dumps(value: object, what: str) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(value))
    except Exception as error:
        raise Problem(f"{what} cannot be pickled ({type(error).__name__}: {error})") from None


if __name__ == "__main__":
    sys.exit(main())
