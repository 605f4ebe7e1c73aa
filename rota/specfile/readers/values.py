"""Readers: each takes one value of a document, and returns what the spec holds or raises `Invalid`."""

import re
import time
import unicodedata
from collections.abc import Callable, Collection
from decimal import Decimal
from typing import TypeVar

from rota.schemas.base import units
from rota.schemas.base.ids import is_group_name, is_name
from rota.schemas.base.signals import LINUX_ALIASES, LINUX_SIGNALS
from rota.schemas.base.units import quote
from rota.schemas.spec.experiment import MAX_RANKS, WHOLE
from rota.schemas.spec.inventory import MAX_GPUS, MAX_RESOURCES, resource_name
from rota.specfile.document import Document, Invalid, nearest

MAX_TEXT_BYTES = 128_000
"""Linux refuses to start a process with an argument or a variable that is much longer than this."""
MAX_NAME_LENGTH = 100
MAX_CPUS = 100_000
MAX_WHOLE = 2**31 - 1

T = TypeVar("T")
Reader = Callable[[Document], T]

_DECIMAL = r"([0-9]{1,12}(\.[0-9]{0,20})?|\.[0-9]{1,20})([eE][-+]?[0-9]{1,2})?"
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def under(key: str | int, read: Reader[T], value: Document) -> T:
    """Call `read(value)`, adding `key` to the path of any error."""
    try:
        return read(value)
    except Invalid as error:
        raise error.within(key) from None
    except ValueError as error:
        raise Invalid(str(error), (key,)) from None


def describe(value: Document) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return quote(value) if value else "nothing"


def text(value: Document) -> str:
    if not isinstance(value, str):
        fix = 'write "" for empty text' if value is None else "put quotes around text with `: ` or brackets"
        raise Invalid(f"text is expected here, not {describe(value)}; {fix}")
    if len(value) > MAX_TEXT_BYTES // 4 and len(value.encode()) > MAX_TEXT_BYTES:
        raise Invalid(f"it is longer than {MAX_TEXT_BYTES:,} bytes; put it in a file")
    return value


def word(value: Document) -> str:
    """Read one short line of printable text, such as a name or a number."""
    if not isinstance(value, str):
        raise Invalid(f"one value is expected here, not {describe(value)}")
    if not value.strip() or len(value) > 1024 or _CONTROL.search(value.strip()):
        raise Invalid(f"{quote(value)} must be one printable line of 1 to 1,024 characters")
    return value.strip()


def mapping(value: Document, example: str) -> dict[str, Document]:
    if not isinstance(value, dict):
        raise Invalid(f"a mapping is expected here, not {describe(value)}; write it like {example}")
    return value


def only_keys(given: Collection[str], known: Collection[str]) -> None:
    for key in given:
        if key not in known:
            near = nearest(key, known)
            fix = f"did you mean `{near}`?" if near else f"the keys here are {', '.join(known)}"
            raise Invalid(f"there is no such key; {fix}", (key,))


def listed(read: Reader[T], commas: bool = False) -> Reader[list[T]]:
    """Make a reader of a list, which drops repeats and accepts a single value too. `commas` splits one at ,
    or |.
    """

    def read_list(value: Document) -> list[T]:
        if isinstance(value, list):
            return list(dict.fromkeys(under(at, read, item) for at, item in enumerate(value)))
        items = re.split("[,|]", value) if commas and isinstance(value, str) else [value]
        return list(dict.fromkeys(map(read, items)))

    return read_list


def choice(*choices: str) -> Reader[str]:
    def read_choice(value: Document) -> str:
        typed = word(value)
        if typed.lower() in choices:
            return typed.lower()
        near = nearest(typed, choices)
        wanted = f"{', '.join(choices[:-1])} or {choices[-1]}"
        raise Invalid(f"{quote(typed)} is not {wanted}" + (f"; did you mean `{near}`?" if near else ""))

    return read_choice


def boolean(value: Document) -> bool:
    typed = word(value).lower()
    if typed not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise Invalid(f"{quote(typed)} is not true or false")
    return typed in ("true", "yes", "on", "1")


def whole(least: int, most: int = MAX_WHOLE) -> Reader[int]:
    def read_whole(value: Document) -> int:
        number = Decimal(value) if re.fullmatch(f"[-+]?{_DECIMAL}", word(value)) else None
        if number is None or not least <= number <= most or number % 1:
            raise Invalid(f"{quote(value)} is not a whole number from {least:,} to {most:,}")
        return int(number)

    return read_whole


def duration(value: Document) -> float:
    return units.parse_duration(word(value))


def positive_duration(value: Document) -> float:
    if not (seconds := duration(value)):
        raise Invalid("it must be longer than zero; leave the key out for its default")
    return seconds


def future_time(value: Document) -> float:
    return units.parse_future_time(word(value), time.time())


def size(value: Document) -> int:
    if not (size_bytes := units.parse_size(word(value))):
        raise Invalid("it must be more than zero; leave the key out for none")
    return size_bytes


def cpu_millis(value: Document) -> int:
    millis = _thousandths(word(value))
    if not 0 < millis <= MAX_CPUS * WHOLE:
        raise Invalid(
            f"{quote(value)} is not a number of CPUs from 0.001 to {MAX_CPUS:,}; write it like 4 or 0.5"
        )
    return millis


def _thousandths(typed: str) -> int:
    """Parse a decimal as thousandths, rounded down so that three thirds fit in one. -1 if it is not a number."""
    return int(Decimal(typed) * WHOLE) if re.fullmatch(_DECIMAL, typed) else -1


def _span(typed: str, most: int) -> tuple[int, int | None] | None:
    """Parse `4` or `2..4` as (minimum, maximum), with no maximum for a single number. None if it is invalid."""
    match = re.fullmatch(r"([0-9]{1,9})(?:\.0*| ?\.\. ?([0-9]{1,9}))?", typed)
    if not match:
        return None
    low, high = int(match[1]), int(match[2] or match[1])
    return (low, high if high > low else None) if 1 <= low <= high <= most else None


def gpus(value: Document) -> tuple[int, int | None, int]:
    """Read `gpus` as (minimum, maximum or None, thousandths of each device)."""
    typed = word(value)
    if re.fullmatch(r"0+(\.0*)?", typed):
        return 0, None, WHOLE
    if span := _span(typed, MAX_GPUS):
        return *span, WHOLE
    if 0 < _thousandths(typed) < WHOLE:
        return 1, None, _thousandths(typed)
    raise Invalid(
        f"{quote(typed)} is not a number of GPUs up to {MAX_GPUS}; "
        "write a whole number like 2, a share of one device like 0.25, or a range like 2..4"
    )


def ranks(value: Document) -> tuple[int, int | None]:
    if span := _span(word(value), MAX_RANKS):
        return span
    raise Invalid(f"{quote(value)} is not a number of ranks from 1 to {MAX_RANKS:,}; write it like 4 or 2..4")


def name(value: Document) -> str:
    """Read a name that is safe in a path. It is normalised to NFC, however the editor saved its accents."""
    typed = unicodedata.normalize("NFC", word(value))
    if not is_name(typed) or len(typed) > MAX_NAME_LENGTH or len(typed.encode()) > 2 * MAX_NAME_LENGTH:
        raise Invalid(
            f"{quote(typed)} cannot be a name; use up to {MAX_NAME_LENGTH} letters, digits and _ - . @ +, "
            "starting with a letter or a digit"
        )
    return typed


def job_name(value: Document) -> str:
    typed = name(value)
    if not is_group_name(typed):
        raise Invalid(
            f"{quote(typed)} would mean one job of a grid; use a name that does not end in a dot and digits"
        )
    return typed


def identifier(value: Document) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", typed := word(value)):
        raise Invalid(
            f"{quote(typed)} cannot name a variable; use ASCII letters, digits and _, and do not start with a digit"
        )
    return typed


def pairs(value: Document) -> dict[str, str]:
    given = mapping(value, "{NAME: value}")
    for key, item in given.items():
        if not re.fullmatch(r"\w[\w./-]{0,255}", key):
            raise Invalid("this cannot be a name; write `NAME: value`, with a space after the colon", (key,))
        under(key, text, item)
    return given


def resources(value: Document) -> dict[str, int]:
    given, counts = mapping(value, "{fpga: 1}"), dict[str, int]()
    if len(given) > MAX_RESOURCES:
        raise Invalid(f"a job may name {MAX_RESOURCES} resources")
    for key, item in given.items():
        if (known := under(key, lambda typed: resource_name(name(typed)), key)) in counts:
            raise Invalid("it is given twice, since case does not matter; keep one", (key,))
        counts[known] = under(key, whole(0), item)
    return counts


def signal_name(value: Document) -> str:
    typed = word(value).upper().removeprefix("SIG")
    if typed not in (*LINUX_SIGNALS, *LINUX_ALIASES) or typed in ("STOP", "CONT"):
        raise Invalid(
            f"{quote(value)} is not a signal that a job can be sent; write it like TERM, INT or USR1"
        )
    return typed


def mount(value: Document) -> str:
    match = re.fullmatch(r"(/[^:]*)(?::(/[^:]*))?(?::(ro|rw))?", word(value))
    if not match:
        raise Invalid(
            f"{quote(value)} is not a mount; write absolute paths, like /data:/data or /data:/in:ro"
        )
    return f"{match[1]}:{match[2] or match[1]}" + (":ro" if match[3] == "ro" else "")


def digest(value: Document) -> str:
    if not re.fullmatch("[0-9a-f]{64}", text(value)):
        raise Invalid("only `rota submit` and the SDK can ship a folder; upload a blob and give its SHA-256")
    return text(value)


def absolute_path(value: Document) -> str:
    if not text(value).startswith("/"):
        raise Invalid(f"{quote(value)} is not an absolute path; start it with /")
    return text(value)
