"""The agent's actions on a task, as real-time signals to the relay or shim that stands in for it.

These signals are blocked from that process's start and are queued by the kernel, so none is lost, however early it
arrives.
"""

import signal
from collections.abc import Iterator

SIGNALS = {
    action: signal.SIGRTMIN + number
    for number, action in enumerate(("stop", "warn", "kill", "pause", "unpause"))
}


def received_actions() -> Iterator[str]:
    """Yield each action as it arrives, for ever."""
    actions, paused = {number: action for action, number in SIGNALS.items()}, False
    while True:
        action = actions[signal.sigwait(actions)]
        if action in ("pause", "unpause"):
            action = _latest_of(action, paused)
        paused = action == "pause"
        yield action


def _latest_of(first: str, paused: bool) -> str:
    """Whether the last queued action was pause or unpause.

    The kernel delivers queued signals by number, not by age. The two actions alternate, so their counts give the
    answer.
    """
    balance = 1 if first == "pause" else -1
    while queued := signal.sigtimedwait((SIGNALS["pause"], SIGNALS["unpause"]), 0):
        balance += 1 if queued.si_signo == SIGNALS["pause"] else -1
    return "pause" if balance > 0 or (balance == 0 and paused) else "unpause"
