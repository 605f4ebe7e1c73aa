"""Pulling an image, in a child process.

Docker's client can neither time a pull out nor cancel it, and reads registry logins only once. A new process has the
present logins, and killing it makes the engine give the pull up.
"""

import json
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable

from rota.agents.errors import StartError
from rota.agents.runtimes.docker import TIMEOUT_SECONDS, connect, explained
from rota.schemas.base.units import format_duration, format_size

QUIET_SECONDS = 3.0
"""A pull that is over this soon leaves nothing in the job's log."""
PROGRESS_SECONDS = 10.0
POLL_SECONDS = 0.2


def pull(
    address: str, image: str, timeout_s: float, tell: Callable[[str], None], is_abandoned: Callable[[], bool]
) -> None:
    """Pull an image, and `tell` how far that has come. Returns early once abandoned. Raises StartError."""
    command = [sys.executable, "-P", "-m", __name__, address, image]
    began, pending, failure = time.monotonic(), b"", "the pull ended early"
    progress, told, tell_at = f"pulling {image}", "", began + QUIET_SECONDS
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        output, readable = child.stdout.fileno() if child.stdout else -1, select.poll()
        readable.register(output)
        try:
            while not is_abandoned():
                if (now := time.monotonic()) - began > timeout_s:
                    limit = format_duration(timeout_s)
                    raise StartError(
                        f"pulling the image {image} took over {limit}; raise the agent's --pull-timeout"
                    )
                if now >= tell_at and progress != told:
                    tell(told := progress)
                    tell_at = now + PROGRESS_SECONDS
                if not readable.poll(POLL_SECONDS * 1000):
                    continue
                if not (data := os.read(output, 1 << 16)):
                    if child.wait():
                        raise StartError(failure)
                    return
                *lines, pending = (pending + data).split(b"\n")
                for line in map(json.loads, lines):
                    progress, failure = line.get("progress", progress), line.get("failure", failure)
        finally:
            child.kill()


def _follow(address: str, image: str) -> None:
    done: dict[str, int] = {}
    sizes: dict[str, int] = {}
    with explained(f"get the image {image}"):
        for step in connect(address, TIMEOUT_SECONDS).pull(image, stream=True, decode=True):
            if "error" in step:
                raise StartError(f"Docker cannot get the image {image}: {step['error']}")
            layer, detail = step.get("id"), step.get("progressDetail") or {}
            if step.get("status") == "Downloading" and detail.get("total", 0) > 0:
                done[layer], sizes[layer] = detail.get("current", 0), detail["total"]
            elif step.get("status") == "Download complete" and layer in sizes:
                done[layer] = sizes[layer]
            if sizes:
                _say(
                    progress=f"pulling {image}: {format_size(sum(done.values()))} of {format_size(sum(sizes.values()))}"
                )


def _say(**line: str) -> None:
    print(json.dumps(line), flush=True)


if __name__ == "__main__":
    try:
        _follow(*sys.argv[1:])
    except StartError as error:
        _say(failure=str(error))
        sys.exit(1)
