"""Signal names, as users type them."""

from rota.schemas.base.units import quote

# fmt: off
LINUX_SIGNALS = (
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2", "PIPE", "ALRM", "TERM",
    "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG", "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO",
    "PWR", "SYS",
)
"""In order of their numbers, from 1. Nodes run Linux, whatever the client's own system calls these numbers."""
# fmt: on
LINUX_ALIASES = ("IOT", "CLD", "POLL", "RTMIN", "RTMAX")
"""Other names that a file may use."""


def parse_signal(typed: str | int) -> str:
    """The name without `SIG`, from `usr1`, `SIGUSR1`, `10` or a member of `signal.Signals`. Raises ValueError."""
    text = str(getattr(typed, "name", typed)).strip()
    name = text.upper().removeprefix("-").removeprefix("SIG")
    name = {str(number): known for number, known in enumerate(LINUX_SIGNALS, 1)}.get(name, name)
    if name in ("STOP", "CONT"):
        raise ValueError(f"{name} would go unnoticed by the scheduler; use `rota pause` and `rota unpause`")
    if name not in LINUX_SIGNALS:
        raise ValueError(f"{quote(text)} is not a signal; write it like TERM, INT or USR1")
    return name
