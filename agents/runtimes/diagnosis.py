"""Explain why a script that exists could not be run.

The kernel and the shells say "No such file or directory" when it is the interpreter that is missing, as when a
Windows line end has become part of its name. After a failure, the script's first line tells the real cause.
"""

import os
import re
import shlex
import stat
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from rota.schemas.spec.inline_code import SHELLS, program_name, shell_text_position

CANNOT_EXECUTE = (126, 127)
"""The exit codes of a shell, and of `env`, for a program that could not be run."""
MAX_LINE_BYTES = 256
_SHELL_ERRORS = (1, 2)
_MAX_SCRIPTS = 8
_MAX_TEXT_CHARACTERS = 4096
_BYTE_ORDER_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")
_PREFIXES = ("exec", "time", "nohup", "env", "then", "do", "else", "if", "!", "{")


class FileHead(NamedTuple):
    """The first line and the execute permission of a file, which are all that a diagnosis needs."""

    first_line: bytes
    """The file's first line, without its newline."""
    is_executable: bool


Inspect = Callable[[str], FileHead | None]
"""Reads a regular file as the task would find it, by its path or on its PATH. Returns None if there is none."""


class Script(NamedTuple):
    """A program or script that a task's command names."""

    path: str
    is_executed: bool
    """True if the kernel runs it through its `#!` line; False if a shell reads it, as in `bash job.sh`."""


def scripts_of(command: str | list[str]) -> list[Script]:
    """The first programs and scripts that a task's command names."""
    if isinstance(command, list) and (position := shell_text_position(command)) is not None:
        command = "".join(command[position : position + 1])
    commands = _simple_commands(command) if isinstance(command, str) else iter([command])
    return list(islice(_scripts(commands), _MAX_SCRIPTS))


def suspects(scripts: list[Script], code: int | None) -> list[Script]:
    """The scripts that could be the cause of this exit code. A code of None means a failure to start."""
    if code is None or code in CANNOT_EXECUTE:
        return scripts
    return [script for script in scripts if not script.is_executed and code in _SHELL_ERRORS]


def diagnose(scripts: list[Script], inspect: Inspect) -> str:
    """The first fault in these scripts and how to fix it, or an empty string if none has one."""
    for script in scripts:
        if (head := inspect(script.path)) and (fault := _fault(script, head, inspect)):
            return f"{script.path[:500]!r} {fault}"
    return ""


def inspect_file(path: str, workdir: str, search_path: str) -> FileHead | None:
    """An `Inspect` for the node's own files, once given the task's folder and PATH."""
    for folder in [""] if "/" in path else search_path.split(":"):
        try:
            descriptor = os.open(
                os.path.join(workdir, folder, path), os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
            )
        except (OSError, ValueError):
            continue
        try:
            if stat.S_ISREG(mode := os.fstat(descriptor).st_mode):
                return FileHead(os.read(descriptor, MAX_LINE_BYTES).partition(b"\n")[0], bool(mode & 0o111))
        except OSError:
            pass
        finally:
            os.close(descriptor)
    return None


def _fault(script: Script, head: FileHead, inspect: Inspect) -> str:
    line, quoted = head.first_line, shlex.quote(script.path[:500])
    if line.startswith(_BYTE_ORDER_MARKS):
        return "starts with a byte-order mark; save it as UTF-8 without one, and with LF line ends"
    if line.endswith(b"\r") and not line.startswith(b"\x7fELF"):
        return f"has Windows line ends (CRLF); convert it with `dos2unix {quoted}`"
    if not script.is_executed:
        return ""
    if not head.is_executable:
        return f"is not executable; run `chmod +x {quoted}`"
    if line.startswith(b"#!"):
        words = line[2:].decode(errors="replace").split()
        wanted = words[:2] if words and program_name(words[0]) == "env" else words[:1]
        for program in wanted:
            if not program.startswith("-") and inspect(program) is None:
                return (
                    f"names the interpreter {program!r} in its #! line, which is not there; correct the line"
                )
    return ""


def explain_refusal(error: str, head: FileHead | None) -> str:
    """Explain why the kernel refused to execute a file in which `diagnose` found no fault."""
    if head and head.first_line.startswith(b"\x7fELF"):
        if error.endswith(("No such file or directory", "Exec format error")):
            return "is there, but was built for another processor or C library; build it on such a node"
    elif head and error.endswith("Exec format error"):
        return "has no #! line; start it with one such as #!/bin/bash"
    return ""


def _simple_commands(text: str) -> Iterator[list[str]]:
    for line in text[:_MAX_TEXT_CHARACTERS].replace("\\\n", "").split("\n"):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|()")
        lexer.whitespace_split = True
        words: list[str] = []
        try:
            for word in lexer:
                if word.strip(";&|()"):
                    words.append(word)
                else:
                    yield words
                    words = []
        except ValueError:  # a quoted string that spans lines
            return
        yield words


def _scripts(commands: Iterator[list[str]]) -> Iterator[Script]:
    folder = ""
    for words in commands:
        while words and (words[0] in _PREFIXES or re.match(r"\w+=", words[0])):
            words = words[1:]
        operands = [word for word in words[1:] if not word.startswith("-")]
        if not words:
            continue
        if words[0] == "cd":
            folder = os.path.join(folder, *operands[:1])
        elif program_name(words[0]) in SHELLS or words[0] in (".", "source"):
            for path in operands[:1] if shell_text_position(words) is None else ():
                yield Script(os.path.join(folder or ("" if "/" in path else "."), path), is_executed=False)
        else:
            yield Script(os.path.join(folder, words[0]) if "/" in words[0] else words[0], is_executed=True)
