"""Substitute the input line into the command of `rota run --each-line`.

`{}` becomes a reference to the variable `line`, never the line's text, so no line is parsed as code.
"""

import re
from dataclasses import dataclass, field

from rota.schemas.spec.inline_code import SHELLS, interpreter_of_next, shell_text_position
from rota.specfile import Invalid

_USES_VARIABLE = re.compile(r"\$line\b|\$\{line\W")
_PLACEHOLDER_IN_ARGUMENT = re.compile(r"\\\{\}|(?<!\$)\{\}|\$line\b")
_PARALLEL_PLACEHOLDER = re.compile(r"(?<!\$)\{(\.|/|//|/\.|#)\}")
_PARALLEL_EQUIVALENTS = {
    ".": '"${line%.*}"',
    "/": '"${line##*/}"',
    "//": '"$(dirname "$line")"',
    "/.": '"$(basename "${line%.*}")"',
    "#": "$((ROTA_INDEX + 1))",
}
_SHELL_TOKEN = re.compile(r"\{\}|\$\{\}|\$?\(\(|\$\(|\$'|<<<?|.", re.DOTALL)


class LineCommand:
    """The command of `--each-line`, with `$line` in place of each `{}`, or else added as the last argument."""

    def __init__(self, typed: str | list[str], shell: str | None = None) -> None:
        self.warnings: list[str] = []
        text = typed if isinstance(typed, str) else " ".join(typed)
        self._uses_line = _USES_VARIABLE.search(text) is not None
        self.command: str | list[str]
        if isinstance(typed, list):
            words = [self._argument(typed, at) for at in range(len(typed))]
            self.command = words if self._uses_line else [*words, "${line}"]
        elif (program := interpreter_of_next([*(shell or "sh").split(), "-c"])) and program not in SHELLS:
            self.command = self._foreign_code(typed, program)
        else:
            script = self._shell_text(typed)
            self.command = script if self._uses_line else script.rstrip() + ' "$line"'
        if match := _PARALLEL_PLACEHOLDER.search(text):
            self.warnings.append(
                f"{match[0]} stays as typed, since only {{}} is replaced; "
                f"in one quoted command, write {_PARALLEL_EQUIVALENTS[match[1]]}."
            )

    def _argument(self, words: list[str], at: int) -> str:
        word = words[at]
        if at == shell_text_position(words):
            return self._shell_text(word)
        if program := interpreter_of_next(words[:at]):
            if "${line}" in word:
                raise _would_run_as_code("${line}", f"the text that {program} runs")
            return self._foreign_code(word, program)
        filled = _PLACEHOLDER_IN_ARGUMENT.sub(lambda match: "{}" if match[0] == r"\{}" else "${line}", word)
        self._uses_line |= "${line}" in filled
        return filled

    def _foreign_code(self, code: str, program: str) -> str:
        """Return code for another interpreter unchanged, since in Python or awk `{}` has its own meaning.

        If it contains `{}`, this adds a warning, or for a shell or `eval` raises `Invalid`.
        """
        if "{}" in code:
            if program in SHELLS or program == "eval":
                raise _would_run_as_code("{}", f"the text that {program} runs")
            warning = (
                f"{{}} stays as typed in the code that {program} runs; "
                "there, read the environment variable `line`."
            )
            self.warnings += [warning] * (warning not in self.warnings)
        return code

    def _shell_text(self, text: str) -> str:
        """Replace each `{}` by `"$line"`, closing and reopening any quotes around it, so that it stays one
        word.
        """
        scanner, pieces = _ShellScanner(), []
        for token in _SHELL_TOKEN.findall(text):
            if token != "{}" or scanner.is_escaped or scanner.in_comment:
                pieces.append(token)
            elif place := scanner.evaluated_place():
                raise _would_run_as_code("{}", place)
            elif program := scanner.interpreter():
                pieces.append(self._foreign_code(token, program))
            else:
                pieces.append(f'{scanner.quote[-1:]}"$line"{scanner.quote}')
                self._uses_line = True
            scanner.read(token)
        return "".join(pieces)


def _would_run_as_code(placeholder: str, place: str) -> Invalid:
    return Invalid(
        f"{placeholder} stands in {place}, where a line could be run as code; "
        "pass it as an argument, as in sh -c 'echo \"$1\"' sh {}",
        ("command",),
    )


@dataclass
class _Nesting:
    """One quoting context of a shell script: the top level, or the inside of parentheses or backquotes."""

    opener: str = ""
    quote: str = ""
    words: list[str] = field(default_factory=list)
    """The finished words of the current simple command."""
    word: str = ""


class _ShellScanner:
    """A minimal POSIX shell scanner, which tracks the quoting and the current command at each token."""

    def __init__(self) -> None:
        self._nestings = [_Nesting()]
        self.is_escaped = False
        self.in_comment = False
        self._awaits_here_document = False
        self._after_here_document = False

    @property
    def quote(self) -> str:
        return self._nestings[-1].quote

    def evaluated_place(self) -> str | None:
        """A phrase for the current context if quotes would not protect a variable's value in it, else None."""
        if self._after_here_document:
            return "or after a here-document"
        return "arithmetic" if self._nestings[-1].opener.endswith("((") else None

    def interpreter(self) -> str | None:
        words = self._nestings[-1].words
        return "eval" if words[:1] == ["eval"] else interpreter_of_next(words)

    def read(self, token: str) -> None:
        nesting = self._nestings[-1]
        if self.in_comment and token != "\n":
            return
        self.in_comment = False
        if self.is_escaped:
            self.is_escaped = False
            nesting.word += token.strip("\n")
            if token == "$'" and not nesting.quote:
                nesting.quote = "'"
        elif token == "\\" and nesting.quote != "'":
            self.is_escaped = True
        elif nesting.quote and token[-1] == nesting.quote[-1]:
            nesting.quote = ""
        elif token in ("$(", "$((", "`") and nesting.quote in ("", '"'):
            self._nest(token)
        elif nesting.quote:
            nesting.word += token
        else:
            self._read_unquoted(nesting, token)

    def _nest(self, opener: str) -> None:
        if opener == "`" == self._nestings[-1].opener:
            self._nestings.pop()
        else:
            self._nestings[-1].word += opener
            self._nestings += [_Nesting(opener) for _ in range(opener.count("(") or 1)]

    def _read_unquoted(self, nesting: _Nesting, token: str) -> None:
        if token in ("'", '"', "$'"):
            nesting.quote = token
        elif token in ("(", "(("):
            self._nest(token)
            if nesting.opener.endswith("(("):
                self._nestings[-1].opener = "(("
        elif token == ")" and nesting.opener.endswith("("):
            self._nestings.pop()
        elif token == "#" and not nesting.word:
            self.in_comment = True
        elif token in (";", "&", "|", "\n", ")"):
            nesting.words, nesting.word = [], ""
            self._after_here_document |= token == "\n" and self._awaits_here_document
        elif token.isspace():
            nesting.words += [nesting.word] * bool(nesting.word)
            nesting.word = ""
        else:
            nesting.word += token
            self._awaits_here_document |= token == "<<" and not nesting.opener.endswith("((")
