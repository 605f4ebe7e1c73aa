"""The last lines of a failed job's output, as plain text without secrets."""

import asyncio
import re

from rota.api.gateway import Gateway
from rota.api.readers.logs import LogReader
from rota.config.redaction import Redactor
from rota.projections.history import AttemptRecord

LINES = 20
MAX_LINE_CHARACTERS = 300
MAX_BYTES = 32 * 1024
TIMEOUT_SECONDS = 5.0
"""How long a message waits for output that is still on its way."""

_TERMINAL_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def one_line(text: str) -> str:
    return " ".join(_CONTROL.sub(" ", text).split())


def last_lines(data: bytes, is_cut: bool, redactor: Redactor) -> list[str]:
    """What a terminal would show. `is_cut` says that `data` starts within a line, and so perhaps within a secret."""
    text = _TERMINAL_SEQUENCE.sub("", data.decode(errors="replace"))
    shown = (_CONTROL.sub("", line.rstrip("\r").rpartition("\r")[2]) for line in text.split("\n"))
    # Secrets go before lines are shortened, which could leave half of one.
    lines = redactor.text("\n".join(shown)).rstrip().split("\n")
    if is_cut:
        lines = lines[1:] or ["…" + lines[0][-MAX_LINE_CHARACTERS + 1 :]]
    return [_shortened(line.rstrip()) for line in lines[-LINES:]] if any(lines) else []


def _shortened(line: str) -> str:
    return line if len(line) <= MAX_LINE_CHARACTERS else line[: MAX_LINE_CHARACTERS - 1] + "…"


async def read(gateway: Gateway, record: AttemptRecord, job: str, rank: int, redactor: Redactor) -> list[str]:
    """Raises TimeoutError if the output has not arrived, and OSError if it cannot be read."""
    reader, data = LogReader(gateway, record, job, rank), b""
    async with asyncio.timeout(TIMEOUT_SECONDS):
        await reader.open()
        await reader.skip_to_last(LINES)
        is_cut = reader.end - reader.offset > MAX_BYTES
        reader.offset = max(reader.offset, reader.end - MAX_BYTES)
        while reader.offset < reader.end and (piece := await reader.read(reader.end)):
            data += piece
    return await asyncio.to_thread(last_lines, data, is_cut, redactor)
