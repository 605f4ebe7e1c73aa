"""Reading a batch script and its `#SBATCH` directives."""

import codecs
import os
import shlex
from typing import IO

from rota.slurm.errors import SlurmError, UsageError
from rota.slurm.syntax.arguments import Options, Parser

MAX_BYTES = 4 << 20
_DIRECTIVE = "#SBATCH"


def read(file: IO[bytes]) -> str:
    """A script's text, without the byte order mark and the line ends that an editor on Windows gives it."""
    if len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise SlurmError("The batch script is over the limit of 4 MiB; keep its data in files")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", "replace").encode()
    script = os.fsdecode(data.removeprefix(codecs.BOM_UTF8))
    first_line = script.partition("\n")[0]
    if "\r" in first_line:
        script = script.replace("\r\n", "\n") if "\n" in script else script.replace("\r", "\n")
    if not script.strip():
        raise SlurmError("Batch script is empty!")
    if "\0" in script:
        raise SlurmError("The batch script contains NULL characters; to run a program, use --wrap")
    if not script.startswith("#!"):
        raise SlurmError(
            "This does not look like a batch script. Its first line must name an interpreter: #!/bin/sh"
        )
    return script


def directives(script: str, parser: Parser) -> Options:
    """The options of the directives that come before the script's first command."""
    found: Options = {}
    for number, line in enumerate(script.split("\n"), 1):
        if line.strip() and not line.lstrip().startswith("#"):
            break
        if not is_directive(line):
            continue
        try:
            options, rest = parser.parse(
                shlex.split(line[len(_DIRECTIVE) :].replace("\xa0", " "), comments=True)
            )
        except (ValueError, UsageError) as error:
            raise UsageError(f"line {number} of the batch script: {error}") from None
        if rest and rest[0] in ("hetjob", "packjob"):
            raise SlurmError("Rota has no heterogeneous jobs; submit each part as a job of its own")
        if rest:
            hint = "" if rest[0][:2].isascii() else " (type its dashes as plain hyphens)"
            raise UsageError(f"Invalid directive found in batch script, line {number}: {rest[0]!r}{hint}")
        found = {name: value for name, value in found.items() if name not in options} | options
    return found


def is_directive(line: str) -> bool:
    return line.startswith(_DIRECTIVE)
