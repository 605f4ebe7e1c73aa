"""Hand messages to `apprise_process`. URLs go through a pipe, since anyone can read a command line."""

import asyncio
import os
import sys
from contextlib import suppress
from importlib.util import find_spec

from rota.api.notifications.message import Answer, Message, Request
from rota.schemas.base import codec

TIMEOUT_SECONDS = 20.0


class NoAnswer(Exception):
    """The process gave no answer. The text says why, in words that follow "The channel fails, as"."""


async def send(url: str, message: Message) -> str | None:
    """Send one message. Returns why that failed, or None."""
    try:
        return (await ask(Request([url], message)))[0].error
    except NoAnswer as error:
        return str(error)


async def ask(request: Request) -> list[Answer]:
    """An answer for each of the request's URLs. Raises NoAnswer."""
    if find_spec("apprise") is None:
        raise NoAnswer("the gateway lacks Apprise, which `pip install 'rota[server]'` adds")
    try:
        return codec.decode(await _run(codec.encode(request)), list[Answer])
    except TimeoutError:
        raise NoAnswer(f"it did not answer in {TIMEOUT_SECONDS:g} s") from None
    except OSError as error:
        raise NoAnswer(f"the gateway could not start a process for it ({error.strerror})") from None
    except codec.Malformed:
        raise NoAnswer("Apprise stopped with an error") from None


async def _run(request: bytes) -> bytes:
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-m", "rota.api.notifications.apprise_process"),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env={name: value for name, value in os.environ.items() if not name.startswith("ROTA_")},
    )
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            return (await process.communicate(request))[0]
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
