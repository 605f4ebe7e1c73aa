"""Which argument of a command is a program's text, as in `bash -c TEXT` or `python -c TEXT`.

A value must never be pasted into such an argument, where it would be run as code.
"""

import re
from collections.abc import Sequence

SHELLS = frozenset(("sh", "bash", "dash", "ash", "ksh", "zsh"))

_WRAPPERS = frozenset(
    ("env", "nice", "ionice", "nohup", "setsid", "stdbuf", "time", "timeout", "taskset", "numactl", "flock")
) | {"busybox", "xargs", "exec", "uv", "poetry", "pixi", "conda", "mamba", "micromamba"}
"""Programs that run the rest of their arguments as a command, and pass their environment on to it."""
_SHELL_OPTION_WITH_VALUE = re.compile(r"[-+][a-zA-Z]*[oO]|--rcfile|--init-file")
_CODE_OPTIONS = {
    "python": "-[a-zA-Z]*c",
    "perl": "-[a-z0]*[eE]",
    "ruby": "-[a-z]*e",
    "node": "-e|-p|--eval|--print",
    "Rscript": "-e",
    "R": "-e",
    "julia": "-e|-E|--eval",
    "lua": "-e",
    "php": "-r",
    "fish": "-c",
    "csh": "-c",
    "tcsh": "-c",
}
_MAX_WORDS_SEARCHED = 64


def program_name(word: str) -> str:
    """A program's name without its folder and version: `python` for `/usr/bin/python3.12`."""
    return word.rpartition("/")[2].rstrip("0123456789.")


def interpreter_of_next(before: Sequence[str]) -> str | None:
    """The program that would run the argument after these words as code, if it is a well-known one."""
    if len(before) > _MAX_WORDS_SEARCHED:
        return None
    for at, word in enumerate(before):
        name, options = program_name(word), before[at + 1 :]
        if name in SHELLS and _shell_text_position(options) == len(options):
            return name
        if name in _CODE_OPTIONS and options and re.fullmatch(_CODE_OPTIONS[name], options[-1]):
            if all(option.startswith("-") for option in options):
                return name
        elif name in ("awk", "gawk", "mawk") and _is_awk_program_next(options):
            return name
    return None


def shell_text_position(command: Sequence[str]) -> int | None:
    """The index of TEXT in `[bash, -ec, TEXT]` or `[nice, sh, -c, TEXT]`, if that shell gets the job's variables."""
    is_wrapped = program_name(command[0]) in _WRAPPERS
    for at, word in enumerate(command[: _MAX_WORDS_SEARCHED if is_wrapped else 1]):
        if program_name(word) in SHELLS:
            position = _shell_text_position(command[at + 1 :])
            return None if position is None else at + 1 + position
        if program_name(word) == "env" and list(command[at + 1 : at + 2]) in (["-i"], ["-"]):
            break
    return None


def _shell_text_position(arguments: Sequence[str]) -> int | None:
    """The index of the script among a shell's arguments: its first operand, if `-c` is among the options."""
    at, has_text = 0, False
    while at < len(arguments) and arguments[at].startswith(("-", "+")):
        has_text |= re.fullmatch("-[a-zA-Z]*c[a-zA-Z]*", arguments[at]) is not None
        at += 2 if _SHELL_OPTION_WITH_VALUE.fullmatch(arguments[at]) else 1
    return at if has_text else None


def _is_awk_program_next(options: Sequence[str]) -> bool:
    at = 0
    while at < len(options) and options[at].startswith("-") and not options[at].startswith("-f"):
        at += 2 if options[at] in ("-F", "-v") else 1
    return at == len(options)
